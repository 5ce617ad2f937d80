use super::*;

#[track_caller]
fn assert_refused(text: &[u8], start: &str) {
    let error = Config::parse("krb.toml", text).err().unwrap().to_string();
    assert!(error.starts_with(start) && !error.contains('\n'), "{error}");
}

#[test]
fn a_faulty_setting_is_refused_with_its_file_and_line() {
    for (line, cause) in [
        (&b"check_intervall = '1m'"[..], "unknown field `check_intervall`"),
        (b"check_interval = '0s'", "expected a time"),
        (b"renew_margin = 60", "invalid type: integer"),
        (b"ticket_dir = 'tmp'", "expected an absolute path"),
        (b"aklog_dirs = ['/bin', '.']", "expected an absolute path"),
        (b"afs = 'yes'", "invalid type: string"),
        (b"# caf\xe9", "not UTF-8"),
    ] {
        let text = [b"keeper = 'localhost:1'\n\n", line, b"\n"].concat();
        assert_refused(&text, &format!("krb.toml:3: {cause}"));
    }
    assert_refused(format!("afs = {}", "[".repeat(20_000)).as_bytes(), "krb.toml:1: ");
}

#[test]
fn the_keeper_needs_a_name_and_a_port() {
    assert_refused(b"", "krb.toml: `keeper = \"HOST:PORT\"` is missing");
    for address in ["localhost", ":1", "localhost:0", "localhost:65536", "a/b:1"] {
        let text = format!("keeper = '{address}'");
        assert_refused(text.as_bytes(), "krb.toml:1: expected a host's name and a port");
    }
}

#[test]
fn a_file_from_windows_is_read() {
    let text = "\u{feff}keeper = 'Ctl.Example.org:1'\r\nafs = true\r\n";
    let config = Config::parse("krb.toml", text.as_bytes()).unwrap();
    assert_eq!((config.keeper.to_string(), config.afs), ("ctl.example.org:1".into(), true));
    assert_eq!(config.node_domains(), ["example.org"]);
}
