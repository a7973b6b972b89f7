//! All ACLs, sorted so that a question costs what the rules for its resource cost.

use std::iter;
use std::net::IpAddr;

use rpds::{RedBlackTreeMapSync as Map, RedBlackTreeSetSync as Set};

use super::acl::{WILDCARD, host_covers};
use super::{
    AccessError, Acl, AclFilter, MAX_ENTRIES, Operation, Pattern, PatternFilter, Permission,
    ResourceType,
};
use crate::record::Kind;
use crate::{Decision, Image, Record};

const EVERYONE: &str = "User:*";

type ByName = Map<String, ByPrincipal>;
type ByPrincipal = Map<String, Set<Grant>>;
/// The host, and what is said of it.
type Grant = (String, Operation, Permission);

/// The cluster's ACLs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    /// No inner map or set is empty.
    tree: Map<(ResourceType, Pattern), ByName>,
    len: usize,
}

/// Who wants to do something.
#[derive(Clone, Copy, Debug)]
pub struct Asker<'a> {
    /// Such as `User:ann`.
    pub principal: &'a str,
    /// Where they connect from.
    pub address: IpAddr,
}

impl Acls {
    /// True only if the two are equal, and always if one is an unchanged clone of the other. Unlike
    /// `==`, it takes constant time.
    pub fn is_same_version_as(&self, other: &Self) -> bool {
        self.tree.ptr_eq(&other.tree)
    }

    /// What the rules say: any that denies wins, and without one that allows the answer is no too.
    /// `None` if no rule applies to the resource, for anyone.
    pub fn judge(
        &self,
        asker: Asker<'_>,
        operation: Operation,
        resource_type: ResourceType,
        name: &str,
    ) -> Option<Permission> {
        let mut applying = self.applying(resource_type, name).peekable();
        applying.peek()?;
        let said = applying.flat_map(|rules| asker.told_by(rules, operation));
        Some(said.min().unwrap_or(Permission::Deny))
    }

    /// Whether there is any name of this type for which [`Self::judge`] would allow it.
    pub fn allow_some(&self, asker: Asker<'_>, operation: Operation, of: ResourceType) -> bool {
        let is_allowed =
            |name: &str| self.judge(asker, operation, of, name) == Some(Permission::Allow);
        [Pattern::Literal, Pattern::Prefixed].into_iter().any(|pattern| {
            let rules = self.tree.get(&(of, pattern)).into_iter().flatten();
            let mut own =
                rules.filter(|(_, rules)| asker.told_by(rules, operation).next().is_some());
            own.any(|(name, _)| match pattern {
                Pattern::Literal => is_allowed(name),
                // A rule that denies just this name leaves all the longer ones.
                Pattern::Prefixed => is_allowed(&format!("{name}\0")),
            })
        })
    }

    /// The rules that `filter` finds, with those of one resource together.
    pub fn matching<'a>(&'a self, filter: &'a AclFilter) -> impl Iterator<Item = Acl> + 'a {
        let mut resources = Vec::new();
        for (&(resource_type, pattern), by_name) in &self.tree {
            let found: Vec<_> = match (filter.pattern, filter.name.as_deref()) {
                _ if !fits(&filter.resource_type, &resource_type) => continue,
                (PatternFilter::Only(only), _) if only != pattern => continue,
                (_, None) => by_name.iter().collect(),
                (PatternFilter::Applying, Some(name)) => applying(by_name, pattern, name).collect(),
                (_, Some(name)) => by_name.get_key_value(name).into_iter().collect(),
            };
            resources.extend(found.into_iter().map(|found| (resource_type, pattern, found)));
        }
        resources.into_iter().flat_map(move |(resource_type, pattern, (name, rules))| {
            let rules = rules.iter().filter(|(principal, _)| fits(&filter.principal, principal));
            let rules =
                rules.flat_map(|(who, grants)| grants.iter().map(move |grant| (who, grant)));
            let rules = rules.filter(|(_, (host, operation, permission))| {
                fits(&filter.host, host)
                    && fits(&filter.operation, operation)
                    && fits(&filter.permission, permission)
            });
            rules.map(move |(principal, &(ref host, operation, permission))| {
                let (name, principal, host) = (name.clone(), principal.clone(), host.clone());
                Acl { resource_type, pattern, name, principal, host, operation, permission }
            })
        })
    }

    pub(crate) fn snapshot(&self) -> Vec<Kind> {
        self.matching(&AclFilter::default()).map(|acl| Kind::AddAcl((&acl).into())).collect()
    }

    /// Adds or removes a rule, and says whether that changed anything.
    pub(crate) fn put(&mut self, acl: &Acl, is_present: bool) -> bool {
        let kind = (acl.resource_type, acl.pattern);
        let grant = (acl.host.clone(), acl.operation, acl.permission);
        let mut by_name = self.tree.get(&kind).cloned().unwrap_or_default();
        let mut by_principal = by_name.get(&acl.name).cloned().unwrap_or_default();
        let mut grants = by_principal.get(&acl.principal).cloned().unwrap_or_default();
        if grants.contains(&grant) == is_present {
            return false;
        }
        if is_present {
            grants.insert_mut(grant);
            self.len += 1;
        } else {
            grants.remove_mut(&grant);
            self.len -= 1;
        }
        store(&mut by_principal, acl.principal.clone(), grants.is_empty(), grants);
        store(&mut by_name, acl.name.clone(), by_principal.is_empty(), by_principal);
        store(&mut self.tree, kind, by_name.is_empty(), by_name);
        true
    }

    fn applying<'a>(
        &'a self,
        resource_type: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a ByPrincipal> {
        [Pattern::Literal, Pattern::Prefixed].into_iter().flat_map(move |pattern| {
            let by_name = self.tree.get(&(resource_type, pattern)).into_iter();
            by_name.flat_map(move |it| applying(it, pattern, name)).map(|(_, rules)| rules)
        })
    }
}

impl Asker<'_> {
    fn told_by(self, rules: &ByPrincipal, asked: Operation) -> impl Iterator<Item = Permission> {
        let grants =
            [rules.get(self.principal), rules.get(EVERYONE)].into_iter().flatten().flatten();
        grants.filter_map(move |&(ref host, operation, permission)| {
            (operation.covers(asked, permission) && host_covers(host, self.address))
                .then_some(permission)
        })
    }
}

impl Image {
    /// The ACLs. They are kept whether or not any node goes by them.
    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    /// Adds rules. The reply has a result for each, in order.
    ///
    /// One that exists already is no error. Refused are a malformed one, and a new one when there
    /// are 100,000.
    pub fn create_acls(&self, acls: &[Acl]) -> Decision<Vec<Result<(), AccessError>>> {
        let (mut builder, mut records) = (self.acls.clone(), Vec::new());
        let create = |acl: &Acl| {
            acl.check()?;
            if !builder.put(acl, true) {
                return Ok(());
            }
            if builder.len > MAX_ENTRIES {
                builder.put(acl, false);
                return Err(AccessError::Full("ACLs"));
            }
            records.push(Record(Kind::AddAcl(acl.into())));
            Ok(())
        };
        let reply = acls.iter().map(create).collect();
        Decision { records, reply }
    }

    /// Removes rules. The reply lists each under the first filter that finds it.
    pub fn delete_acls(&self, filters: &[AclFilter]) -> Decision<Vec<Vec<Acl>>> {
        let (mut builder, mut records) = (self.acls.clone(), Vec::new());
        let delete = |filter| {
            let found = Vec::from_iter(builder.matching(filter));
            for acl in &found {
                builder.put(acl, false);
                records.push(Record(Kind::RemoveAcl(acl.into())));
            }
            found
        };
        let reply = filters.iter().map(delete).collect();
        Decision { records, reply }
    }
}

/// The entries of one pattern that apply to `name`.
fn applying<'a>(
    by_name: &'a ByName,
    pattern: Pattern,
    name: &'a str,
) -> impl Iterator<Item = (&'a String, &'a ByPrincipal)> {
    let whole = [Some(name), (name != WILDCARD).then_some(WILDCARD)].into_iter().flatten();
    let whole = whole.filter(move |_| pattern == Pattern::Literal);
    // From the longest prefix down, skipping what the nearest entry shows that there is not.
    let mut rest = if pattern == Pattern::Prefixed { name } else { "" };
    let prefixes = iter::from_fn(move || {
        use std::ops::Bound::{Included, Unbounded};
        while !rest.is_empty() {
            let (nearest, rules) =
                by_name.range::<str, _>((Unbounded, Included(rest))).next_back()?;
            let shared = nearest.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == nearest.len();
            rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some((nearest, rules));
            }
        }
        None
    });
    whole.filter_map(|name| by_name.get_key_value(name)).chain(prefixes)
}

fn fits<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == found)
}

fn store<K: Ord, V>(map: &mut Map<K, V>, key: K, is_empty: bool, value: V) {
    if is_empty {
        map.remove_mut(&key);
    } else {
        map.insert_mut(key, value)
    }
}
