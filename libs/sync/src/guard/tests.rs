use nsscache_common::Map;

use crate::LossHistory;
use crate::source::directory::{Member, Members};
use crate::testing::{FORCED, Flags, MemoryDestination, Site};

/// It has been synced, and all of its users are in `lab`.
fn site_with_members(count: i64) -> Site {
    let mut site = Site::with_users(0);
    let members = site.staff.add_users("u", count, 20_000);
    site.staff.set_members("cn=lab", &members);
    site.sync();
    site
}

fn site_with_users(count: i64) -> Site {
    let mut site = Site::with_users(count);
    site.sync();
    site
}

fn allowing(allow_removed: usize) -> Flags<'static> {
    Flags { allow_removed, ..Flags::default() }
}

fn user_count(site: &Site) -> usize {
    site.text(Map::Passwd).lines().count()
}

#[test]
fn a_fifth_may_go_and_more_only_if_the_site_says_so() {
    let mut site = site_with_users(100);
    site.staff.remove_users("u", 0..20);
    site.sync();
    site.staff.remove_users("u", 20..37);
    site.assert_fails_unchanged("passwd would lose 17 of its 80 entries");
    site.staff.settings = "max_removed_percent = 25".into();
    site.sync();
    assert_eq!(user_count(&site), 63);
}

#[test]
fn ten_may_always_go_but_no_count_empties_a_map() {
    let mut site = site_with_users(12);
    site.staff.remove_users("u", 0..10);
    site.sync();
    site.staff.remove_users("u", 10..12);
    site.assert_fails_unchanged("passwd would be empty");
    site.run(allowing(100)).fails("passwd would be empty");
    assert_eq!(site.users(), "u10:20010 u11:20011");
}

#[test]
fn a_run_of_another_map_answers_for_the_users_that_it_rests_on() {
    let mut site = site_with_members(80);
    site.staff.remove_users("u", 0..17);
    let before = site.files.clone();
    site.run(Flags { maps: &["group"], ..Flags::default() }).fails("passwd would lose 17");
    assert!(site.files == before);
    site.run(Flags { maps: &["group"], ..FORCED }).ok();
    assert_eq!((user_count(&site), site.text(Map::Group).matches('u').count()), (80, 63));
}

#[test]
fn memberships_are_guarded_as_entries_are() {
    let mut site = site_with_members(40);
    site.staff.set_members("cn=lab", "u0");
    site.assert_fails_unchanged("group would lose 39 of its 40 memberships");
    site.run(allowing(38)).fails("39 of its 40 memberships");
    site.run(allowing(39)).ok();
    assert_eq!(site.text(Map::Group), "lab:*:10000:u0\n");
}

#[test]
fn members_in_an_unread_attribute_empty_no_group_however_few_they_are() {
    let mut site = site_with_members(2);
    let mut unread = Members::default();
    [b"uid=u0", b"uid=u1"].iter().for_each(|it| unread.push(Member::Entry(*it)));
    site.staff.add_group("empty", 10_001, "");
    site.staff.set_members("cn=lab", "");
    site.staff.group("cn=lab").unread = vec![("read that", unread)];
    site.assert_fails_unchanged("read that");
    assert!(site.run(FORCED).ok().contains("read that: 2 members"));
    assert_eq!(site.text(Map::Group), "empty:*:10001:\nlab:*:10000:\n");
}

#[test]
fn a_site_without_groups_goes_on_once_it_has_said_so() {
    let mut site = Site::with_users(2);
    site.staff.remove("cn=lab");
    site.assert_fails_unchanged("group would be empty");
    site.run(FORCED).ok();
    site.staff.remove("uid=u0");
    site.sync();
    assert_eq!(site.users(), "u1:20001");
}

#[test]
fn a_slow_mass_deletion_is_refused_until_the_operator_lets_it_through() {
    let mut site = Site { history: Some(LossHistory::default()), ..site_with_users(100) };
    for first in [0, 10] {
        site.staff.remove_users("u", first..first + 10);
        site.sync();
    }
    site.staff.remove_users("u", 20..30);
    site.assert_fails_unchanged("would lose 30 of its 100");
    assert_eq!(user_count(&site), 80);
    site.run(allowing(30)).ok();
    assert_eq!(user_count(&site), 70);
}

#[test]
fn a_slow_loss_of_memberships_counts_from_their_peak() {
    let mut site = Site { history: Some(LossHistory::default()), ..site_with_users(30) };
    let from = |first| String::from_iter((first..30).map(|number| format!("u{number} ")));
    for first in [0, 8] {
        site.staff.set_members("cn=lab", &from(first));
        site.sync();
    }
    site.staff.set_members("cn=lab", &from(16));
    site.assert_fails_unchanged("16 of its 30 memberships");
}

#[test]
fn a_machine_without_maps_is_guarded_by_what_is_published() {
    let mut site = site_with_users(100);
    site.published = Some(std::mem::take(&mut site.files));
    site.staff.remove_users("u", 0..30);
    site.assert_fails_unchanged("passwd would lose 30 of its 100");
}

#[test]
fn what_a_rival_publishes_meanwhile_is_guarded_too() {
    let (mut site, rival) = (Site::with_users(70), site_with_users(100).files.texts);
    site.published = Some(MemoryDestination { rival: Some(rival.clone()), ..Default::default() });
    site.run(Flags::default()).fails("passwd would lose 30 of its 100");
    assert!(user_count(&site) == 70 && site.published.unwrap().texts == rival);
}

#[test]
fn a_small_directory_answers_for_its_own_losses_and_holds_up_no_other() {
    let mut site = Site::with_users(200).and_guests();
    site.guests().add_users("g", 16, 30_001);
    site.sync();
    let before = site.lines_starting_with(&['g', 'v']);
    // Beside the staff, these would pass for a few.
    site.guests().remove_users("g", 2..15);
    site.staff.remove("uid=u1");
    assert!(site.run(Flags { dry_run: true, ..Flags::default() }).removed.contains(&"g14".into()));
    site.assert_keeps("guests", "passwd would lose 13 of its 16");
    assert!(site.lines_starting_with(&['g', 'v']) == before && !site.users().contains("u1:"));
    site.run(allowing(13)).ok();
    assert!(site.users().starts_with("g0:30001 g1:30002 g15:30016 u0:"));
}

#[test]
fn a_directory_answers_for_the_members_that_it_adds_and_a_leaver_stays_out() {
    let mut site = Site::with_users(3).and_guests();
    site.staff.set_members("cn=lab", "u1");
    let guests = site.guests().add_users("g", 30, 30_001);
    site.guests().add_group("lab", 30_001, &guests);
    site.guests().settings = "may_join_groups = lab".into();
    site.sync();
    site.guests().remove("cn=lab");
    site.staff.remove("uid=u1");
    site.assert_keeps("guests", "memberships");
    assert!(!site.users().contains("u1:") && site.text(Map::Group).contains("g29"));

    site.run(FORCED).ok();
    site.staff.is_down = true;
    site.assert_keeps("staff", "it is down");
    site.staff.is_down = false;
    site.sync();
    assert!(site.text(Map::Group).starts_with("lab:*:10000:\n"));
}
