//! The commands that publish or destroy, and which of them a pattern such as `gh repo *` leaves open.

use super::power::{open_commands, without_runner};
use super::shell::Command;
use super::{among, mentions};

/// Each is a program and its verbs. `|` separates the verbs, and `;` the programs.
const PUBLISHING: &str = "git: push; gh: pr merge|release create|release upload|release edit|repo create|repo edit|\
    gist create|secret set|workflow run; glab: mr merge|release create; docker podman: push|image push|buildx build --push;\
    npm pnpm yarn bun cargo poetry uv hatch flit pdm lerna changeset vsce ovsx deno jsr: publish; twine: upload; gem: push;\
    dotnet: nuget push; mvn mvnw: deploy; gradle gradlew: publish; goreleaser: release; semantic-release release-it:;\
    vercel: deploy|--prod|promote|rollback; netlify netlify-cli firebase fly flyctl serverless sls sam cdk sst kamal: deploy;\
    wrangler: deploy|publish|pages deploy|secret put; railway pulumi azd: up; eas eas-cli: submit|update; fastlane ansible-playbook:;\
    heroku: container:release|config:set; terraform tofu terragrunt: apply; kubectl oc: apply|replace|patch|scale|rollout restart;\
    helm: install|upgrade; supabase: db push|functions deploy; prisma: migrate deploy; argocd: app sync";
const DESTROYING: &str = "git: reset --hard|clean|filter-branch|filter-repo; gh: repo delete|repo archive|release delete|secret delete;\
    glab: repo delete; npm: unpublish; cargo: yank; docker podman: system prune|volume rm|volume prune;\
    terraform tofu terragrunt pulumi cdk: destroy; terraform tofu: state rm; kubectl oc: delete|drain; helm: uninstall|delete;\
    vercel serverless sls sst: remove; fly flyctl: apps destroy; heroku: apps:destroy|pg:reset; supabase: db reset;\
    prisma: migrate reset; wrangler: delete; firebase: firestore:delete; redis-cli: flushall|flushdb; dropdb:";
/// Flags before a verb that take a value.
const VALUED: &str = "-C -c -n --namespace --context --kubeconfig --profile --region --project -R --repo --filter -F";
/// These have too many verbs to list, so a pattern is open unless it comes to one that only reads.
const CLOUDS: &str = "aws gcloud gsutil az doctl";
const READING: &str =
    "ls cat du list describe get show read log logs tail view version help info status config configure
    auth login sts account query scan filter head wait validate lookup search";
/// Programs that run one of the project's own tasks, by its name.
const TASK_RUNNERS: &str = "npm pnpm yarn bun make just task mise rake sh bash zsh node python";

#[derive(Clone, Copy, PartialEq)]
pub enum Harm {
    Publishes,
    Destroys,
}

impl Harm {
    /// Of a server's tool, by its name.
    pub fn of_tool(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let words: Vec<_> = name.split(['_', '-', '*']).collect();
        let has = |list| words.iter().any(|word| among(word, list));
        if has(READING) {
            None
        } else if has("destroy") || (has("delete drop") && has("repo repository project database bucket cluster table"))
        {
            Some(Self::Destroys)
        } else {
            (has("deploy publish") || mentions(&name, "push_files|merge_pull_request")).then_some(Self::Publishes)
        }
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Publishes => "publish or deploy",
            Self::Destroys => "destroy",
        }
    }
}

/// The commands that the pattern lets the agent choose, each as the start of a command line.
pub fn reached_by(pattern: &str) -> Vec<(Harm, String)> {
    open_commands(pattern).into_iter().flat_map(|command| reached(&without_runner(command))).collect()
}

fn reached(command: &Command) -> Vec<(Harm, String)> {
    if command.has("--help -h --version --dry-run --dryrun") {
        return Vec::new();
    }
    let program = command.program();
    // As `npx` takes it, with a version.
    let program = program.split('@').next().unwrap_or_default().trim_end_matches("-tools");
    let mut words = command.arguments();
    while let [flag, rest @ ..] = words
        && (among(flag, VALUED) || flag.starts_with('-') && flag.contains('='))
    {
        words = rest.get(usize::from(!flag.contains('='))..).unwrap_or_default();
    }
    let fixed: Vec<_> = words.iter().map(String::as_str).take_while(|word| !word.starts_with('*')).collect();
    let written = || [program].iter().chain(&fixed).copied().collect::<Vec<_>>().join(" ");
    match (program, &fixed[..]) {
        ("git", ["clean", flag, ..]) if !flag.starts_with("--") && flag.contains('n') => Vec::new(),
        ("git", ["push", ..]) if is_to_own_branch(&fixed) => Vec::new(),
        ("git", ["branch", "-D", ..] | ["stash", "drop" | "clear", ..]) => vec![(Harm::Destroys, written())],
        _ if among(program, CLOUDS) => {
            let reads = fixed.iter().any(|word| word.split('-').next().is_some_and(|verb| among(verb, READING)));
            let harm = if mentions(&written(), " rm|delete|terminate") { Harm::Destroys } else { Harm::Publishes };
            Vec::from_iter((!reads || harm == Harm::Destroys).then(|| (harm, written())))
        }
        _ if is_release_task(program, &fixed) => vec![(Harm::Publishes, written())],
        _ => {
            let lists = [(Harm::Destroys, DESTROYING), (Harm::Publishes, PUBLISHING)];
            let all = lists.into_iter().flat_map(|(harm, list)| verbs(list, program).map(move |verb| (harm, verb)));
            // Either the wildcard can stand for the rest of the verb, or it comes after the verb.
            let open =
                all.filter(|(_, verb)| verb.split_whitespace().zip(&fixed).all(|(wanted, word)| wanted == *word));
            let line = |verb: &str| match verb.split_whitespace().count() > fixed.len() {
                true => format!("{program} {verb}"),
                false => written(),
            };
            open.map(|(harm, verb)| (harm, line(verb))).collect()
        }
    }
}

fn verbs(list: &'static str, program: &str) -> impl Iterator<Item = &'static str> {
    let entries = list.split(';').filter_map(|entry| entry.split_once(':'));
    entries.filter(move |(programs, _)| among(program, programs)).flat_map(|(_, verbs)| verbs.split('|').map(str::trim))
}

/// Whether a push names its branches, and they are not the shared ones.
fn is_to_own_branch(words: &[&str]) -> bool {
    let branch = words.iter().filter(|word| !word.starts_with('-')).nth(2);
    let branch = branch.and_then(|refspec| refspec.rsplit(':').next()).map(|to| to.trim_start_matches("refs/heads/"));
    branch.is_some_and(|branch| !among(branch, "main master HEAD develop trunk production"))
        && !words.iter().any(|word| among(word, "-f --force --delete -d --mirror") || word.starts_with('+'))
}

/// Whether it runs a script or a task whose name says that it deploys, such as `./deploy.sh` or `make release`.
fn is_release_task(program: &str, words: &[&str]) -> bool {
    let task =
        words.iter().find(|word| **word != "run" && !word.starts_with('-')).filter(|_| among(program, TASK_RUNNERS));
    let name = task.map_or(program, |task| task.rsplit('/').next().unwrap_or(task));
    let mut parts = name.split(['.', ':', '-', '_']);
    parts.next().is_some_and(|first| among(first, "deploy publish release"))
        && !parts.any(|part| among(part, "check dry notes test status plan verify build local"))
}
