//! The shape of a KRB-CRED message that is not encrypted (RFC 4120, 5.8.1; RFC 6448).

const SEQUENCE: u8 = 0x30;
const OCTET_STRING: u8 = 0x04;
const KRB_CRED: u8 = 0x76;
const ENC_KRB_CRED_PART: u8 = 0x7d;

/// The client's realm and name, and the server's.
const NAMES: [u8; 4] = [1, 2, 8, 9];

/// Whether it holds one ticket, with its client and its server. The standard lets those be left
/// out, and MIT's `krb5_rd_cred` then follows a null pointer.
pub fn is_one_whole_ticket(message: &[u8]) -> bool {
    let check = || {
        let cred = only(SEQUENCE, only(KRB_CRED, message)?)?;
        let sealed = only(SEQUENCE, field(3, cred)?)?;
        let part =
            only(SEQUENCE, only(ENC_KRB_CRED_PART, only(OCTET_STRING, field(2, sealed)?)?)?)?;
        let info = only(SEQUENCE, only(SEQUENCE, field(0, part)?)?)?;
        let tickets = elements(only(SEQUENCE, field(2, cred)?)?)?;
        Some(tickets.len() == 1 && NAMES.iter().all(|&number| field(number, info).is_some()))
    };
    check() == Some(true)
}

/// The content of the only element.
fn only(tag: u8, der: &[u8]) -> Option<&[u8]> {
    let [(found, content)] = elements(der)?[..] else { return None };
    (found == tag).then_some(content)
}

/// The library passes over a field that is out of order.
fn field(number: u8, sequence: &[u8]) -> Option<&[u8]> {
    let fields = elements(sequence)?;
    let is_in_order = fields.is_sorted_by(|a, b| a.0 < b.0);
    fields.into_iter().find(|it| is_in_order && it.0 == 0xa0 | number).map(|it| it.1)
}

/// Returns each element's tag and content. Kerberos needs no tag of several bytes, and no open
/// length.
fn elements(mut der: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let mut all = Vec::new();
    while let [tag, first, rest @ ..] = der {
        let (length, rest) = match first {
            _ if tag & 0x1f == 0x1f => return None,
            0..=0x7f => (usize::from(*first), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
                (digits.iter().fold(0, |sum, &digit| sum << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let content;
        (content, der) = rest.split_at_checked(length)?;
        all.push((*tag, content));
    }
    der.is_empty().then_some(all)
}
