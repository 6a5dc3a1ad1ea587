//! What the name of a variable or key says about its value.

/// These count at the end of a word, as in `PGPASSWORD`.
const PASSWORD_ENDINGS: &str = "PASSWORD PASSWORDS PASSWD PASSPHRASE PASSCODE PSWD PSSWD PASWD PWD \
    REQUIREPASS STOREPASS KEYPASS DBPASS MASTERAUTH BINDPW ROOTPW PASSWORT";
const PASSWORD_WORDS: &str = "PASS PW PSW PIN";
const SECRET_ENDINGS: &str = "SECRET SECRETS TOKEN TOKENS APIKEY ACCESSKEY SECRETKEY PRIVATEKEY \
    AUTHKEY APPKEY MASTERKEY LICENSEKEY SALT MNEMONIC";
const SECRET_WORDS: &str = "KEY KEYS PAT PSK PEPPER BEARER CVV PHRASE";
/// These name a secret only as the last word: `BASIC_AUTH`, but not `AUTH_STRATEGY`.
const LAST_WORDS: &str = "AUTH AUTHORIZATION CREDENTIAL CREDENTIALS CREDS JWT COOKIE SIGNATURE SIG \
    SEED OTP TOTP SK PRIVATE WEBHOOK HOOK CODE";
/// After a word for a secret, these make the value a fact about that secret.
const ATTRIBUTE_WORDS: &str = "ID IDS NAME NAMES FILE FILENAME PATH PATHS DIR DIRECTORY FOLDER LOCATION \
    URL URI ENDPOINT ROUTE HOST PORT DOMAIN REGION ARN REF ALIAS TYPE KIND MODE METHOD FORMAT ENCODING \
    ALGORITHM ALGO ALG CIPHER HASHER HASHERS PROVIDER BACKEND DRIVER STORE STORAGE SOURCE STRATEGY POLICY \
    PATTERN REGEX RULES HEADER PARAM PARAMETER FIELD COLUMN TABLE PREFIX SUFFIX SEPARATOR LABEL TITLE \
    TEXT MESSAGE SUBJECT TEMPLATE HINT PROMPT PLACEHOLDER ERROR DESCRIPTION ISSUER AUDIENCE SCOPE SCOPES \
    VERSION ENABLED DISABLED REQUIRED OPTIONAL TTL TIMEOUT LIFETIME LIFESPAN LIFE EXPIRY EXPIRE EXPIRES \
    EXPIRATION VALIDITY DURATION INTERVAL PERIOD AGE TIME AT MS SECONDS SECS MINUTES HOURS DAYS LENGTH \
    LEN SIZE BITS BYTES MIN MAX LIMIT COUNT ROUNDS COST ITERATIONS ATTEMPTS RATE BUDGET ROTATION SCHEDULE \
    CRON RESET CLASS MODEL ENV VAR USER USERNAME EMAIL ADDRESS SYMBOL FINGERPRINT CHECKSUM SHA256 \
    VAULT MANAGER NAMESPACE MOUNT ENGINE CLAIM COOKIE STRENGTH COMPLEXITY WINDOW LEEWAY SKEW \
    IN EXPIRED INVALID ATTRIBUTE SERIALIZER DESERIALIZER CONVERTER LIMITS ENCRYPTION";
/// Before `KEY`, `TOKEN` or `CODE`, these make it a label, a place in a list, or something published.
const HARMLESS_KINDS: &str = "PUBLIC PUB PUBLISHABLE SITE CACHE PARTITION SORT ROUTING FOREIGN HASH RANGE \
    PROJECT IDEMPOTENCY OBJECT LOOKUP TRANSLATION I18N GROUP ROW QUERY HOT SHORTCUT GPG PGP HOST KMS \
    PAGE CONTINUATION CURSOR PAGINATION NEXT CSRF XSRF COUNTRY LANGUAGE LANG LOCALE CURRENCY REGION STATE \
    ZIP POSTAL AREA STATUS EXIT ERROR VERSION COLOR SOURCE PRODUCT TAX DIAL CALLING PHONE ISO RANDOM \
    STOP EOS BOS PAD SENSITIVE RECV";
const QUANTITY_WORDS: &str = "MAX MIN NUM PORT TTL TIMEOUT LENGTH ROUNDS LIMIT EXPIRY EXPIRES \
    EXPIRATION LIFETIME MS SECONDS MINUTES HOURS DAYS PER TOKENS SEED";

/// What a name says that its value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// A secret that a person may have chosen, such as `DB_PASSWORD`.
    Password,
    /// A key or token, such as `SECRET_KEY_BASE`.
    Secret,
    /// Either a secret or a choice among a few words, such as `SMTP_AUTH`.
    Unclear,
    /// A fact about a secret, or a key that is none, such as `TOKEN_TTL` and `CACHE_KEY`.
    Harmless,
    /// The name says nothing of secrets.
    Other,
}

/// A name, split into upper-case words.
pub struct Name(Vec<String>);

impl Name {
    /// Splits at punctuation and at each capital that starts a word.
    pub fn new(name: &str) -> Self {
        let letters: Vec<char> = name.chars().collect();
        let mut spaced = String::new();
        for (at, letter) in letters.iter().enumerate() {
            let follows_lower = at > 0 && letters[at - 1].is_lowercase();
            let starts_word = at > 0 && letters.get(at + 1).is_some_and(|c| c.is_lowercase());
            if letter.is_uppercase() && (follows_lower || starts_word) {
                spaced.push(' ');
            }
            spaced.push(letter.to_ascii_uppercase());
        }
        let words = spaced.split(|c: char| !c.is_alphanumeric());
        Self(
            words
                .filter(|word| !word.is_empty())
                .map(String::from)
                .collect(),
        )
    }

    /// Whether any of its words is in `list`, which is separated by spaces.
    pub fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_listed(list, word))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| is_listed(list, word))
    }

    pub fn is_one_word(&self) -> bool {
        self.0.len() == 1
    }

    /// Whether its last word is one for a secret, as in `DB_PASSWORD` and unlike `PASSWORD_PROD`.
    pub fn ends_with_secret_word(&self) -> bool {
        self.0
            .last()
            .is_some_and(|word| secret_kind(word).is_some())
    }

    pub fn names_a_quantity(&self) -> bool {
        self.has(QUANTITY_WORDS)
    }

    pub fn meaning(&self) -> Meaning {
        let mut kinds = self.0.iter().enumerate().rev();
        let Some((at, meaning)) = kinds.find_map(|(at, word)| Some((at, secret_kind(word)?)))
        else {
            return match self.0.len().checked_sub(1) {
                Some(last) if self.ends_with(LAST_WORDS) && self.is_harmless_kind(last) => {
                    Meaning::Harmless
                }
                Some(_) if self.ends_with(LAST_WORDS) => Meaning::Unclear,
                _ => Meaning::Other,
            };
        };
        let is_last = at + 1 == self.0.len();
        // These ids are halves of a login.
        let is_login = self.ends_with("ID") && self.has("ACCESS SECRET") && at + 2 == self.0.len();
        let is_attribute = !is_last && self.ends_with(ATTRIBUTE_WORDS) && !is_login;
        if is_attribute || meaning == Meaning::Secret && self.is_harmless_kind(at) {
            Meaning::Harmless
        } else {
            meaning
        }
    }

    /// Whether the word before the one at `at` makes it harmless, as in `CACHE_KEY`.
    fn is_harmless_kind(&self, at: usize) -> bool {
        let kind = match &self.0[..at] {
            // .NET names an assembly's signer by a `publicKeyToken`.
            [.., kind, key] if key == "KEY" && kind == "PUBLIC" => kind,
            [.., kind] => kind,
            [] => return false,
        };
        is_listed("KEY KEYS TOKEN CODE SEED", &self.0[at]) && is_listed(HARMLESS_KINDS, kind)
    }
}

fn secret_kind(word: &str) -> Option<Meaning> {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let ends_in = |list: &str| list.split(' ').any(|ending| word.ends_with(ending));
    if is_listed(PASSWORD_WORDS, word) || ends_in(PASSWORD_ENDINGS) {
        Some(Meaning::Password)
    } else if is_listed(SECRET_WORDS, word) || ends_in(SECRET_ENDINGS) {
        Some(Meaning::Secret)
    } else {
        None
    }
}

/// Whether `word` is in `list`, which is separated by spaces.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}
