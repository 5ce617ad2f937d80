//! No module depends on one that depends on it, however far round.
//!
//! A folder counts as one module to those outside it. A re-export is no dependency of its own:
//! whoever uses it depends on the module that defines the item.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use rig::{Run, built, sh};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Expr, ItemMod, ItemUse, Macro, Token, UseTree, Visibility};

/// The segments of a path. Those of a module start at the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// The path behind each name that a `use` brings in.
    imports: BTreeMap<String, Segments>,
    /// The paths in its private `use` lines and in its code.
    mentions: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_private: bool) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_private);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.add_use(path.clone(), it, is_private));
            }
            UseTree::Glob(_) => return self.mentions.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        self.imports.insert(name.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        if is_private {
            self.mentions.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let is_test = |attribute: &syn::Attribute| {
            attribute.meta.require_list().is_ok_and(|list| list.tokens.to_string() == "test")
        };
        if item.content.is_none() && !item.attrs.iter().any(is_test) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    /// `pub(super)` has a path too.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        // A lone word is a variable, or a type that was imported or re-exported.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.mentions.push(segments);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Adds the module in `file`, and its children from `folder`.
    fn read(&mut self, path: Segments, file: &Path, folder: &Path) {
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        for child in &module.children {
            let places = [format!("{child}.rs"), format!("{child}/mod.rs")];
            let file = places.iter().map(|it| folder.join(it)).find(|it| it.exists()).unwrap();
            self.read(
                [&path[..], std::slice::from_ref(child)].concat(),
                &file,
                &folder.join(child),
            );
        }
        self.0.insert(path, module);
    }

    /// The module that defines what `path` names in `user`, or `None` if another crate does.
    fn defining_module(&self, user: &Segments, path: &[String]) -> Option<Segments> {
        let mut place = user.clone();
        for (depth, segment) in path.iter().enumerate() {
            let module = &self.0[&place];
            match segment.as_str() {
                "crate" => place.clear(),
                "super" => drop(place.pop()),
                "self" => {}
                _ if module.children.contains(segment) => place.push(segment.clone()),
                _ => {
                    return match module.imports.get(segment).filter(|it| it[0] != *segment) {
                        Some(import) => {
                            self.defining_module(&place, &[import, &path[depth + 1..]].concat())
                        }
                        None => (depth > 0).then_some(place),
                    };
                }
            }
        }
        Some(place)
    }

    /// Each dependency, as it looks from the innermost folder that holds both of its ends.
    fn dependencies(&self) -> BTreeSet<(String, String)> {
        let mut dependencies = BTreeSet::new();
        for (user, module) in &self.0 {
            let used = module.mentions.iter().filter_map(|path| self.defining_module(user, path));
            for used in used.filter(|used| used != user) {
                let shared = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
                let name = |path: &Segments| {
                    path.iter().take(shared + 1).fold("crate".into(), |a, b| format!("{a}::{b}"))
                };
                dependencies.insert((name(user), name(&used)));
            }
        }
        dependencies
    }
}

/// The dependencies that are part of a circle, in the crate whose root is this file.
fn circular_imports(root: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.read(Vec::new(), root, root.parent().unwrap());
    let dependencies = modules.dependencies();
    let leads_to = |start: &String, goal: &String| {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![start]);
        while let Some(module) = waiting.pop() {
            let next = dependencies.iter().filter(|(user, _)| user == module).map(|(_, used)| used);
            waiting.extend(next.filter(|&used| seen.insert(used)));
        }
        seen.contains(goal)
    };
    let circular = dependencies.iter().filter(|(user, used)| leads_to(used, user));
    circular.map(|(user, used)| format!("{user} uses {used}")).collect()
}

#[test]
fn no_crate_has_an_import_circle() {
    let find = "find common nss-cache authkeys-cmd libs ctl kube krb -path '*/src/lib.rs' -o -path '*/src/main.rs'";
    let roots = sh(find).current_dir(built::project()).ok();
    assert!(roots.contains("libs/sync/src/lib.rs"), "{roots}");
    let of_crate = |root| {
        let circular = circular_imports(&built::project().join(root));
        circular.into_iter().map(move |import| format!("{root}: {import}\n"))
    };
    let circular: String = roots.lines().flat_map(of_crate).collect();
    assert!(circular.is_empty(), "\n{circular}");
}

#[test]
fn the_sync_reads_resolves_and_renders_with_no_way_back() {
    let (source, mut modules) = (built::project().join("libs/sync/src"), Crate::default());
    modules.read(Vec::new(), &source.join("lib.rs"), &source);
    let dependencies = modules.dependencies();
    let uses =
        |user, used| dependencies.contains(&(format!("crate::{user}"), format!("crate::{used}")));
    assert!(uses("resolve", "source") && uses("render", "resolve"));
    assert!(!uses("source", "resolve") && !uses("source", "render") && !uses("resolve", "render"));
}

#[test]
fn a_circle_is_found_through_folders_re_exports_and_macros() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| -> PathBuf {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    };
    let root = write("lib.rs", "mod a; mod b; mod c; pub use b::B;");
    write("a/mod.rs", "mod inner; mod other; pub use other::A;");
    write("a/inner.rs", "use crate::B;");
    write("a/other.rs", "pub(super) struct A;");
    write("b.rs", "use super::c::{self}; pub struct B;");
    write("c.rs", "use std::fs;");
    assert_eq!(circular_imports(&root), [""; 0]);

    write("c.rs", "fn f() { dbg!(crate::a::A); }");
    let expected = ["crate::a uses crate::b", "crate::b uses crate::c", "crate::c uses crate::a"];
    assert_eq!(circular_imports(&root), expected);
}
