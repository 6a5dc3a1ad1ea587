//! Writes trust stores for the clients that cannot read PEM.

use bytes::BufMut;

use ftl_core::trusted::proxy::certificates;

/// Returns a JKS file of trusted certificates, for the JVM. It has no closing digest, which the JVM
/// reads only when it is given a password.
pub fn java(bundle: &str) -> Vec<u8> {
    const MAGIC_AND_VERSION: u64 = 0xfeed_feed_0000_0002;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let put_text = |store: &mut Vec<u8>, text: &str| {
        store.put_u16(text.len() as u16);
        store.put_slice(text.as_bytes());
    };
    let certificates = certificates(bundle);
    let mut store = Vec::new();
    store.put_u64(MAGIC_AND_VERSION);
    store.put_u32(certificates.len() as u32);
    for (number, certificate) in certificates.iter().enumerate() {
        store.put_u32(TRUSTED_CERTIFICATE);
        put_text(&mut store, &number.to_string());
        // The time that it was added.
        store.put_u64(0);
        put_text(&mut store, "X.509");
        store.put_u32(certificate.len() as u32);
        store.put_slice(certificate);
    }
    store
}

/// Returns NSS's `cert9.db`, for Chromium, with each certificate trusted to sign for servers. It
/// holds only as many of the bundle's first certificates as fit in 64 KiB.
pub fn nss(bundle: &str) -> Vec<u8> {
    // Each column is a PKCS #11 attribute, by its number: class, token, private, label, value,
    // certificate type, issuer, serial number, subject, trust for servers, and SHA-1.
    const TABLE: &str = "CREATE TABLE nssPublic (id INTEGER PRIMARY KEY, \
        a0, a1, a2, a3, a11, a80, a81, a82, a101, ace536358, ace5363b4)";
    const CERTIFICATE: &[u8] = &1u32.to_be_bytes();
    const X509: &[u8] = &0u32.to_be_bytes();
    const TRUST: &[u8] = &0xce53_4353u32.to_be_bytes();
    const TRUSTED_AUTHORITY: &[u8] = &0xce53_4352u32.to_be_bytes();
    use sqlite::Value::{Blob, Null};

    let mut rows = Vec::new();
    for (number, certificate) in certificates(bundle).iter().enumerate() {
        let digest = {
            let mut hasher = gix::hash::hasher(gix::hash::Kind::Sha1);
            hasher.update(certificate);
            hasher.try_finalize()
        };
        let (Some(fields), Ok(digest)) = (LookupFields::of(certificate), digest) else {
            continue;
        };
        let label = format!("FTL {number}");
        let start = |class| {
            [
                Null,
                Blob(class),
                Blob(&[1]),
                Blob(&[0]),
                Blob(label.as_bytes()),
            ]
        };
        let certificate_columns = [
            Blob(certificate),
            Blob(X509),
            Blob(fields.issuer),
            Blob(fields.serial),
            Blob(fields.subject),
        ];
        let trust_columns = [
            Null,
            Null,
            Blob(fields.issuer),
            Blob(fields.serial),
            Null,
            Blob(TRUSTED_AUTHORITY),
            Blob(digest.as_bytes()),
        ];
        rows.push(sqlite::record(
            start(CERTIFICATE).into_iter().chain(certificate_columns),
        ));
        rows.push(sqlite::record(
            start(TRUST).into_iter().chain(trust_columns),
        ));
    }
    sqlite::database("nssPublic", TABLE, &rows)
}

/// The fields that NSS finds a certificate by, each as DER.
struct LookupFields<'a> {
    serial: &'a [u8],
    issuer: &'a [u8],
    subject: &'a [u8],
}

impl<'a> LookupFields<'a> {
    fn of(certificate: &'a [u8]) -> Option<Self> {
        const VERSION_TAG: u8 = 0xa0;
        let (_, signed) = first_element(certificate)?;
        let (_, mut rest) = first_element(signed)?;
        let fields = std::iter::from_fn(|| {
            let (whole, _) = first_element(rest)?;
            rest = &rest[whole.len()..];
            Some(whole)
        });
        let fields: Vec<_> = fields.skip_while(|field| field[0] == VERSION_TAG).collect();
        match fields[..] {
            [serial, _algorithm, issuer, _validity, subject, ..] => Some(Self {
                serial,
                issuer,
                subject,
            }),
            _ => None,
        }
    }
}

/// Returns the DER element at the start of `bytes`, both with and without its header.
fn first_element(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (start, length) = match *bytes.get(1..)? {
        [length @ ..=0x7f, ..] => (2, usize::from(length)),
        [0x81, length, ..] => (3, usize::from(length)),
        [0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    let whole = bytes.get(..start + length)?;
    Some((whole, &whole[start..]))
}

/// Writes an SQLite database whose one table fits on one page, so that FTL needs no SQLite library.
mod sqlite {
    const PAGE_BYTES: usize = 1 << 16;
    const FILE_HEADER_BYTES: usize = 100;
    const PAGE_HEADER_BYTES: usize = 8;
    /// A longer row would go on in a further page.
    const MAX_RECORD_BYTES: usize = PAGE_BYTES - 35;

    /// The value of one column.
    pub enum Value<'a> {
        Null,
        Small(u8),
        Text(&'a str),
        Blob(&'a [u8]),
    }

    /// Encodes one row.
    pub fn record<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
        let mut types = Vec::new();
        let mut body = Vec::new();
        for value in values {
            let (code, bytes) = match &value {
                Value::Null => (0, &[][..]),
                Value::Small(number) => (1, std::slice::from_ref(number)),
                Value::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
                Value::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
            };
            types.extend(varint(code));
            body.extend_from_slice(bytes);
        }
        // The header's length counts its own one byte.
        [varint(types.len() + 1), types, body].concat()
    }

    pub fn database(table: &str, definition: &str, rows: &[Vec<u8>]) -> Vec<u8> {
        let schema = record([
            Value::Text("table"),
            Value::Text(table),
            Value::Text(table),
            Value::Small(2),
            Value::Text(definition),
        ]);
        let mut file = [page(FILE_HEADER_BYTES, &[schema]), page(0, rows)].concat();
        // The page size, where 1 means 64 KiB, the journal's kind, and three fixed fractions.
        file[..24].copy_from_slice(b"SQLite format 3\0\0\x01\x01\x01\0\x40\x20\x20");
        // The last bytes of the schema's format, and of the encoding, UTF-8.
        file[47] = 4;
        file[59] = 1;
        file
    }

    /// Returns a leaf page of a table, with its header at `offset`. Rows fill it from its end.
    fn page(offset: usize, rows: &[Vec<u8>]) -> Vec<u8> {
        const TABLE_LEAF: u8 = 13;
        let mut page = vec![0; PAGE_BYTES];
        let mut pointer = offset + PAGE_HEADER_BYTES;
        let mut content = PAGE_BYTES;
        let mut count = 0;
        for row in rows {
            let cell = [&varint(row.len()), &varint(count + 1), &row[..]].concat();
            if row.len() > MAX_RECORD_BYTES || pointer + 2 + cell.len() > content {
                break;
            }
            content -= cell.len();
            page[content..][..cell.len()].copy_from_slice(&cell);
            page[pointer..][..2].copy_from_slice(&(content as u16).to_be_bytes());
            pointer += 2;
            count += 1;
        }
        page[offset] = TABLE_LEAF;
        page[offset + 3..][..2].copy_from_slice(&(count as u16).to_be_bytes());
        page[offset + 5..][..2].copy_from_slice(&(content as u16).to_be_bytes());
        page
    }

    /// Encodes a number at seven bits to a byte, highest first. All bytes but the last have their
    /// top bit set.
    fn varint(mut number: usize) -> Vec<u8> {
        let mut bytes = vec![(number & 0x7f) as u8];
        while number > 0x7f {
            number >>= 7;
            bytes.insert(0, number as u8 | 0x80);
        }
        bytes
    }
}
