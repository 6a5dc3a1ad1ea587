//! Reading and saving the user's credentials file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{KEY, TOKEN};
use crate::trusted::secrets::Credentials;

#[test]
fn saving_a_credential_keeps_the_rest_of_the_file_and_makes_it_private() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("credentials");
    fs::write(&path, "\u{feff}# mine\r\n A = x=1 \r\nB=1\r\nA=2\r\n").unwrap();
    assert_eq!(
        Credentials::load(home.path()).unwrap().get("A"),
        Some("x=1")
    );
    Credentials::save(home.path(), "A", "new").unwrap();
    Credentials::save(home.path(), "C", "3").unwrap();
    assert!(Credentials::save(home.path(), "A=B", "1").is_err());
    assert!(Credentials::save(home.path(), "A", "1\nB=2").is_err());
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        "# mine\nA=new\nB=1\nC=3\n"
    );
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(home.path()), mode(&path)), (0o700, 0o600));

    fs::write(&path, format!("A=1\n{TOKEN}\n")).unwrap();
    let message = Credentials::load(home.path()).err().unwrap().to_string();
    assert!(message.contains("line 2") && !message.contains(TOKEN));
}

#[test]
fn credentials_may_be_quoted_exported_and_commented() {
    let home = tempfile::tempdir().unwrap();
    let text = "A=\"x y\" # note\nexport B='x#y'\nC=x#y # note\n";
    fs::write(home.path().join("credentials"), text).unwrap();
    let odd = ["'x'", "x #y", "\"x", "x' #y"];
    for (number, value) in odd.iter().enumerate() {
        Credentials::save(home.path(), &format!("D{number}"), value).unwrap();
    }
    let saved = Credentials::load(home.path()).unwrap();
    let values = Vec::from_iter(saved.iter().map(|(_, value)| value));
    assert_eq!(values, [&["x y", "x#y", "x#y"], &odd[..]].concat());
    fs::write(home.path().join("credentials"), "A=\"x\n").unwrap();
    assert!(Credentials::load(home.path()).is_err());
}

#[test]
fn a_secret_is_not_taken_as_a_credentials_name() {
    let home = tempfile::tempdir().unwrap();
    for name in [TOKEN, &TOKEN.to_uppercase(), concat!("sk_", "live_", "abc")] {
        let message = Credentials::save(home.path(), name, "x")
            .unwrap_err()
            .to_string();
        assert!(message.contains("looks like a secret") && !message.contains(name));
    }
    for name in [KEY, "AUTH0CLIENT_SECRET", "npm_token"] {
        Credentials::save(home.path(), name, "x").unwrap();
    }
}
