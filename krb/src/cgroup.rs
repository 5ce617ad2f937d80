//! Leaving a step's cgroup. From 25.05, Slurm with cgroup v2 waits for all who are in it, and then drains the node.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// It does nothing under any other way of tracking processes.
pub fn leave_step() -> Result<()> {
    let read = |path| {
        fs::read(path).map(|it| String::from_utf8_lossy(&it).into_owned()).unwrap_or_default()
    };
    let Some(outside) = outside_step(&read("/proc/self/cgroup")) else { return Ok(()) };
    let mounts = read("/proc/self/mounts");
    let roots = mounts.lines().filter_map(|line| line.split_once(" cgroup2 ")?.0.split(' ').nth(1));
    let mut files = roots.map(|root| Path::new(root).join(&outside).join("cgroup.procs"));
    let file = files
        .find(|it| it.exists())
        .with_context(|| format!("there is no cgroup /{}", outside.display()))?;
    fs::write(&file, "0").with_context(|| file.display().to_string())
}

/// slurmstepd is in `SCOPE/JOB/step_N/slurm`, and starts in `SCOPE/system`.
fn outside_step(cgroups: &str) -> Option<PathBuf> {
    let own = Path::new(cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let step = own.parent().filter(|_| own.ends_with("slurm"))?;
    step.file_name()?.to_str()?.strip_prefix("step_")?;
    Some(step.parent()?.parent()?.join("system"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_steps_cgroup_is_left() {
        for (cgroups, expected) in [
            (
                "0::/system.slice/slurmstepd.scope/job_7/step_batch/slurm\n",
                Some("system.slice/slurmstepd.scope/system"),
            ),
            (
                "1:cpu:/\n0::/n1_slurmstepd.scope/s8FXJ2K1/step_0/slurm\n",
                Some("n1_slurmstepd.scope/system"),
            ),
            ("0::/system.slice/slurmd.service\n", None),
            ("0::/a/b/c/slurm\n", None),
            ("7:freezer:/slurm/job_7/step_0/slurm\n0::/\n", None),
        ] {
            assert_eq!(super::outside_step(cgroups), expected.map(Into::into), "{cgroups}");
        }
    }
}
