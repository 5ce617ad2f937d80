use super::status::fill;

const FIELDS: [(&str, &str); 2] = [("map", "group"), ("value", "7")];

#[test]
fn a_template_is_filled_as_python_fills_it() {
    let filled = fill("%(map)-7s|%(value)3d|%(map)2s|100%%", &FIELDS).unwrap();
    assert_eq!(filled, "group  |  7|group|100%");
}

#[test]
fn a_template_with_a_stray_sign_an_unknown_name_or_a_huge_width_is_refused() {
    for template in ["100%", "%s", "%(map)", "%(nobody)s", "%(map)256s"] {
        assert!(fill(template, &FIELDS).is_err(), "{template}");
    }
}
