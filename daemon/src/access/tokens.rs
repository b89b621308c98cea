//! This node's tokens. It keeps only their hashes, and no other node knows of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::policy::token::{Bearer, CreateToken, Created, MAX_TOKEN_TTL, Token};
use harness_proto::policy::{Action, Group};
use harness_proto::{Code, Digest, Error, Name, Result, SpaceId, Span};
use harness_store::Store;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::net::Net;
use crate::runtime::{RateLimiter, random_seed, wall_clock};

/// The limit on the operator's own tokens, and also on those derived from any one of them.
const MAX_TOKENS: usize = 256;
const MAX_DEPTH: usize = 8;
const ID_CHARS: usize = 16;
/// A token shares this rate with all tokens derived from it.
const CALLS_PER_SECOND: u32 = 200;

pub struct Tokens {
    store: Store,
    net: Arc<Net>,
    live: RwLock<BTreeMap<Digest, LiveToken>>,
    writing: tokio::sync::Mutex<()>,
    revocations: watch::Sender<()>,
}

#[derive(Clone)]
pub struct LiveToken {
    pub token: Token,
    pub limiter: Arc<RateLimiter>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Durable,
    UntilRestart,
}

fn tokens() -> Key<(Digest, Token)> {
    Key::table("token")
}

impl Tokens {
    pub fn open(store: Store, net: Arc<Net>) -> Result<Self> {
        let mut limiters = BTreeMap::<String, Arc<RateLimiter>>::new();
        let hold = |(digest, token): (Digest, Token)| {
            let limiter = limiters.entry(root_of(&token).into()).or_insert_with(new_limiter).clone();
            (digest, LiveToken { token, limiter })
        };
        let live = RwLock::new(store.list(tokens().all(), usize::MAX)?.into_iter().map(hold).collect());
        Ok(Self { store, net, live, writing: tokio::sync::Mutex::default(), revocations: watch::Sender::default() })
    }

    /// Deletes every token. A restore does this, since any token may have been revoked after the backup.
    pub async fn erase(store: &Store) -> Result<()> {
        let mut changes = store.stage();
        changes.delete_all(tokens().all())?;
        changes.commit().await
    }

    pub fn recognize(&self, bearer: &Bearer) -> Result<LiveToken> {
        let held = self.live.read().get(&bearer.digest()).cloned();
        held.filter(|held| wall_clock() < held.token.expires_at).ok_or_else(Bearer::refused)
    }

    /// All of them, or for a caller with a token, it and those made from it.
    pub fn list(&self, within: Option<&Token>) -> Vec<Token> {
        let is_shown =
            |token: &&Token| wall_clock() < token.expires_at && within.is_none_or(|top| is_under(token, &top.id));
        self.live.read().values().map(|held| &held.token).filter(is_shown).cloned().collect()
    }

    pub async fn create(
        &self,
        agent: Name,
        space: SpaceId,
        parent: Option<&Bearer>,
        ask: CreateToken,
        lifetime: Lifetime,
    ) -> Result<Created> {
        let _writing = self.writing.lock().await;
        // Under the lock, so that none is made from a token that has just been revoked.
        let parent = parent.map(|bearer| self.recognize(bearer)).transpose()?;
        let (bearer, now) = (Bearer::new(random_seed()?, self.net.key().public(), agent.clone()), wall_clock());
        let ttl = ask.ttl_ms.unwrap_or(Span::days(1));
        if !(Span(1)..=MAX_TOKEN_TTL).contains(&ttl) {
            return Err(Error::invalid(format!("a token can't last {ttl}"), "Give a --ttl of up to 365d."));
        }
        let in_groups =
            |groups: &[Group]| Action::ALL.iter().copied().filter(|action| groups.contains(&action.group())).collect();
        let (most, usual): (BTreeSet<_>, _) = match &parent {
            Some(parent) => (parent.token.actions.clone(), parent.token.actions.clone()),
            None => (in_groups(&[Group::Read, Group::Work, Group::Govern]), in_groups(&[Group::Read, Group::Work])),
        };
        let latest = parent.as_ref().map_or(now + ttl, |parent| parent.token.expires_at);
        let actions = ask.actions.unwrap_or(usual);
        let wider = |what: String| {
            Code::Denied.error(
                format!("the new token would {what}"),
                "A token can only make narrower ones, and none administers.",
            )
        };
        if let Some(action) = actions.difference(&most).next() {
            return Err(wider(format!("allow {action}")));
        }
        if ask.ttl_ms.is_some() && now + ttl > latest {
            return Err(wider("outlast the one that it is made from".into()));
        }

        let digest = bearer.digest();
        let lineage = parent.iter().flat_map(|parent| parent.token.made_from.iter().chain([&parent.token.id]));
        let (id, made_from) = (digest.hex()[..ID_CHARS].into(), lineage.cloned().collect::<Vec<_>>());
        Error::at_most(MAX_DEPTH, made_from.len(), "tokens made one from another")?;
        let kin = self.list(None).iter().filter(|other| other.made_from.first() == made_from.first()).count();
        Error::at_most(MAX_TOKENS, kin + 1, "tokens")?;
        let token = Token { id, agent, space, actions, expires_at: latest.min(now + ttl), made_from };
        let held =
            LiveToken { token: token.clone(), limiter: parent.map_or_else(new_limiter, |parent| parent.limiter) };
        self.change(|old| old.expires_at <= now, (lifetime == Lifetime::Durable).then_some((digest, &token))).await?;
        self.live.write().insert(digest, held);
        Ok(Created { token: bearer.reveal(), terms: token })
    }

    /// Returns it and all that were made from it.
    pub async fn revoke(&self, typed: &str, within: Option<&Token>) -> Result<Vec<Token>> {
        let _writing = self.writing.lock().await;
        let known = self.list(within);
        let found: Vec<_> = known.iter().filter(|token| !typed.is_empty() && token.id.starts_with(typed)).collect();
        let [token] = found[..] else {
            return Err(Code::NotFound
                .error(format!("no one token has the id {typed}"), "`harnessctl token list` shows the ids."));
        };
        let revoked = self.list(Some(token));
        let stored = self.change(|other| is_under(other, &token.id), None).await;
        self.revocations.send_replace(());
        stored.map(|()| revoked)
    }

    pub fn watch_revocations(&self) -> watch::Receiver<()> {
        self.revocations.subscribe()
    }

    async fn change(&self, goes: impl Fn(&Token) -> bool, new: Option<(Digest, &Token)>) -> Result<()> {
        let mut changes = self.store.stage();
        // Out of memory first, so that a failed write leaves nothing usable that shouldn't be.
        for (digest, _) in self.live.write().extract_if(.., |_, held| goes(&held.token)) {
            changes.delete(tokens().raw(&digest.0));
        }
        new.into_iter()
            .try_for_each(|(digest, token)| changes.put(tokens().raw(&digest.0), &(digest, token.clone())))?;
        changes.commit().await
    }
}

fn new_limiter() -> Arc<RateLimiter> {
    Arc::new(RateLimiter::per_second(CALLS_PER_SECOND))
}

fn root_of(token: &Token) -> &str {
    token.made_from.first().unwrap_or(&token.id)
}

fn is_under(token: &Token, id: &str) -> bool {
    token.id == id || token.made_from.iter().any(|earlier| earlier == id)
}
