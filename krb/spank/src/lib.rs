//! The SPANK plugin. It runs `nsscache-krb` at the right moments, and links no Kerberos library.
//!
//! On a node, a hook that fails drains the node and has a batch job recorded as completed. Only
//! `task_init` fails the job alone, so what goes wrong earlier is kept until then.

#![allow(unsafe_code, non_upper_case_globals)]

mod pag;
mod program;
mod slurm;

use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use program::{Answer, Program};
use slurm::{Item, Spank};

#[unsafe(no_mangle)]
pub static plugin_name: [u8; 9] = *b"nsscache\0";
#[unsafe(no_mangle)]
pub static plugin_type: [u8; 6] = *b"spank\0";
#[unsafe(no_mangle)]
pub static plugin_version: u32 = include!(concat!(env!("OUT_DIR"), "/slurm_version.rs"));

/// One slurmstepd runs one step. Its tasks are forked, and must find no lock taken.
static STEP: OnceLock<Answer> = OnceLock::new();

/// Exports `$hook`, which says whether Slurm may go on.
macro_rules! export {
    ($symbol:ident, $hook:ident) => {
        /// # Safety
        /// `words` has `count` C strings.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $symbol(
            spank: Spank,
            count: c_int,
            words: *const *const c_char,
        ) -> c_int {
            let word = |at| {
                // SAFETY: by the caller's promise.
                unsafe { CStr::from_ptr(*words.add(at)) }.to_string_lossy().into_owned()
            };
            let words: Vec<_> = (0..count.try_into().unwrap_or(0)).map(word).collect();
            let call = AssertUnwindSafe(|| $hook(spank, Program::from_arguments(&words)));
            if catch_unwind(call).unwrap_or(true) { 0 } else { -1 }
        }
    };
}

export!(slurm_spank_init, init);
export!(slurm_spank_init_post_opt, init_post_opt);
export!(slurm_spank_task_init, task_init);
export!(slurm_spank_exit, exit);
export!(slurm_spank_job_epilog, epilog);

/// The program that `plugstack.conf` names, or what is wrong with that line.
type Configured = Result<Program, String>;

fn ask(program: &Configured, arguments: &[String]) -> Answer {
    match program {
        Ok(program) => program.ask(arguments),
        Err(why) => Answer { notes: vec![why.clone()], ..Answer::default() },
    }
}

/// Says whether Slurm may go on.
fn report(answer: &Answer) -> bool {
    answer.notes.iter().for_each(|note| slurm::log_info(note));
    answer.refusal.iter().for_each(|why| slurm::log_error(why));
    answer.refusal.is_none()
}

fn init(_: Spank, program: Configured) -> bool {
    match slurm::spank_context() {
        slurm::IN_SLURMD => _ = report(&ask(&program, &["sweep".into()])),
        // `nsscache-krb doctor` sets this variable to see whether the plugin is loaded.
        slurm::IN_SBATCH_OR_SALLOC if env::var_os("NSSCACHE_SPANK_PROBE").is_some() => {
            match program {
                Ok(program) => _ = writeln!(io::stdout(), "nsscache-spank runs {}", program.path),
                Err(why) => return report(&Answer { refusal: Some(why), ..Answer::default() }),
            }
        }
        _ => {}
    }
    true
}

fn init_post_opt(spank: Spank, program: Configured) -> bool {
    match slurm::spank_context() {
        // This is a further step of a job that has been submitted already.
        slurm::IN_SRUN if env::var_os("SLURM_JOB_ID").is_some() => true,
        slurm::IN_SRUN | slurm::IN_SBATCH_OR_SALLOC => submit(&program),
        slurm::IN_SLURMSTEPD => {
            STEP.get_or_init(|| start_step(spank, &program));
            true
        }
        _ => true,
    }
}

fn submit(program: &Configured) -> bool {
    let option = |name: &CStr| {
        let value = slurm::option(name)?;
        Some(format!("--{}={}", name.to_string_lossy(), value.to_string_lossy()))
    };
    let begin = slurm::begin().map(|time| format!("--begin={time}"));
    let arguments = [Some("submit".into()), option(c"time"), option(c"partition"), begin];
    report(&ask(program, &Vec::from_iter(arguments.into_iter().flatten())))
}

/// This is the last hook before the step's output is opened.
fn start_step(spank: Spank, program: &Configured) -> Answer {
    let mut arguments = vec!["step".into()];
    for (flag, item) in [("job", Item::Job), ("uid", Item::Uid), ("gid", Item::Gid)] {
        arguments.extend(spank.item(item).map(|value| format!("--{flag}={value}")));
    }
    arguments.extend(env::var("SLURMD_NODENAME").map(|name| format!("--node={name}")));
    let mut answer = ask(program, &arguments);
    if answer.needs_pag {
        // The job would share its tokens with whatever else slurmd has started.
        if let Err(error) = pag::enter_new() {
            return Answer { refusal: Some(format!("making a PAG: {error}")), ..answer };
        }
        arguments.push("--in-pag".into());
        answer = ask(program, &arguments);
    }
    if answer.cache.as_ref().is_some_and(|name| !spank.set_variable(c"KRB5CCNAME", name)) {
        answer.notes.push("KRB5CCNAME cannot be set".into());
    }
    answer
}

/// This runs in a task, whose standard error is by now the job's.
fn task_init(spank: Spank, _: Configured) -> bool {
    let Some(answer) = STEP.get() else { return true };
    if spank.item(Item::LocalTask).is_none_or(|task| task == 0) {
        report(answer);
    }
    answer.refusal.is_none() || spank.item(Item::Step) == Some(slurm::EXTERN_STEP)
}

/// These two steps end with their job, and need no slurmd to notice.
fn exit(spank: Spank, program: Configured) -> bool {
    if slurm::spank_context() == slurm::IN_SLURMSTEPD
        && matches!(spank.item(Item::Step), Some(slurm::BATCH_STEP | slurm::EXTERN_STEP))
    {
        // A note would go to the job's output. The epilog tries again, and reports.
        end_job(spank, &program);
    }
    true
}

fn epilog(spank: Spank, program: Configured) -> bool {
    end_job(spank, &program).iter().for_each(|answer| _ = report(answer));
    true
}

fn end_job(spank: Spank, program: &Configured) -> Option<Answer> {
    spank.item(Item::Job).map(|job| ask(program, &["end".into(), job.to_string()]))
}
