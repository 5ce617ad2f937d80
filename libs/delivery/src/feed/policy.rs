//! Publishing a policy, which goes out by itself and ahead of any maps.

use anyhow::{Context, Result, bail, ensure};
use nsscache_generation::Texts;
use nsscache_generation::feed::{Kind, Manifest, Pack, sha256};
use nsscache_generation::policy::Policy;

use super::download::Download;
use super::memory::OwnPolicy;
use super::publisher::{Feed, Head, MAX_ATTEMPTS};
use super::rivals;

impl Feed<'_> {
    /// Publishes the bundle at once, whatever becomes of the maps, and gives the serial if that is news.
    /// Where there is no feed of ours yet, it goes with the next maps.
    pub fn set_policy(&mut self, bundle: Vec<u8>, edited_at: u64) -> Result<Option<u64>> {
        self.policy = Some(OwnPolicy { bundle, edited_at });
        let published = self.with_room(Self::publish_policy);
        published.inspect_err(|_| self.policy = None).with_context(|| self.address.to_string())
    }

    /// The bundle that the feed has now, if that is known and has our signature.
    pub fn current_policy(&mut self) -> Result<Option<Vec<u8>>> {
        let head = self.read_head().with_context(|| self.address.to_string())?;
        Ok(head.filter(|head| head.is_ours).and_then(|head| self.bundle_of(&head.manifest)))
    }

    pub(super) fn bundle_of(&mut self, manifest: &Manifest) -> Option<Vec<u8>> {
        let own = self.policy.as_ref().map(|it| &it.bundle[..]);
        let own = own.filter(|it| manifest.policy_digest() == Some(&sha256(it)));
        let known = own.or_else(|| Some(self.memory.as_ref()?.policy_of(manifest)?.as_bytes()));
        known.map(Vec::from).or_else(|| Download::new(manifest, &mut *self.store).policy().ok()?)
    }

    fn publish_policy(&mut self) -> Result<Option<u64>> {
        let Some(OwnPolicy { bundle, edited_at }) = &self.policy else { return Ok(None) };
        let (bundle, edited_at, no_texts) = (bundle.clone(), *edited_at, Texts::new());
        let is_due =
            |head: &Head| head.is_intact && head.manifest.policy_digest() != Some(&sha256(&bundle));
        for _ in 0..MAX_ATTEMPTS {
            let Some(head) = self.read_head()?.filter(is_due) else { return Ok(None) };
            self.check_rival_policy(&head.manifest, (&bundle, edited_at))?;
            let mut next = head.manifest.clone();
            next.serial += 1;
            next.policy = Some(self.put(Pack::plain(next.serial, bundle.clone()), Kind::Policy)?);
            next.policy_edited_at = Some(edited_at);
            next.delta = Some(self.put_delta(&head.manifest, &no_texts, &no_texts)?);
            if self.swap(Some(&head), &next)? {
                self.remember(&next, false, None);
                return Ok(Some(next.serial));
            }
        }
        bail!("a rival publisher has come first {MAX_ATTEMPTS} times in a row")
    }

    fn check_rival_policy(
        &mut self,
        theirs: &Manifest,
        (bundle, edited_at): (&[u8], u64),
    ) -> Result<()> {
        let last = self.memory.as_ref().and_then(|it| it.own_policy.clone());
        let is_edited = last.as_ref().is_some_and(|it| *it != (sha256(bundle), edited_at));
        let rivals = self.bundle_of(theirs).and_then(|it| Policy::from_bundle(&it).ok());
        let Some(rivals) = rivals.filter(|_| !self.force && !is_edited) else { return Ok(()) };
        let ours = (&Policy::from_bundle(bundle)?, edited_at);
        rivals::check_policy(
            [(&rivals, theirs.policy_edited_at.unwrap_or(0)), ours],
            last.is_none(),
        )
    }

    /// Gives `next` its policy, where that goes out with maps.
    pub(super) fn add_policy(
        &mut self,
        head: Option<&Head>,
        next: &mut Manifest,
        serial: u64,
    ) -> Result<()> {
        let (is_ours, is_intact) = head.map_or((true, false), |it| (it.is_ours, it.is_intact));
        ensure!(
            self.policy.is_some() || next.policy.is_none() || is_ours,
            "its policy is signed with another key, and we will not sign that unseen; give --policy"
        );
        // Ours has gone out already, so any other in an intact feed is the later one.
        if next.policy.is_some() && is_intact {
            return Ok(());
        }
        let own = self.policy.as_ref().map(|it| (it.bundle.clone(), Some(it.edited_at)));
        if let Some((bundle, edited_at)) =
            own.or_else(|| Some((self.bundle_of(next)?, next.policy_edited_at)))
        {
            let link = self.put(Pack::plain(serial, bundle), Kind::Policy)?;
            (next.policy, next.policy_edited_at) = (Some(link), edited_at);
        }
        Ok(())
    }
}
