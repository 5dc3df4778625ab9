//! The manual's shell and Python blocks. A tag after a block's language says where it runs:
//!
//! | Tag | The block runs |
//! |---|---|
//! | None | On one simulated node |
//! | `two-nodes`, `slurm` | On two of them; as a batch job on two of them |
//! | `own-test` | In a test that was written for it |
//! | `not-run` | Nowhere, which its page must say |

use super::{
    markdown::Page,
    runner::{self, Setting},
};

const LANGUAGES: [&str; 3] = ["sh", "console", "python"];
const NOT_COMMANDS: [&str; 6] = ["text", "ini", "json", "c", "fortran", "rust"];
const TAGS: [&str; 5] = ["", "two-nodes", "slurm", "own-test", "not-run"];

#[track_caller]
fn all_pass(pages: &str, tag: &str, setting: Setting) {
    let pages = Page::all().into_iter().filter(|page| page.path.starts_with(pages));
    let mut blocks = Vec::from_iter(pages.flat_map(|page| page.blocks));
    blocks.retain(|block| LANGUAGES.contains(&block.language.as_str()) && block.tag == tag);
    assert!(!blocks.is_empty());
    let failures = String::from_iter(blocks.iter().filter_map(|block| {
        println!("{}", block.place);
        Some(format!("\n--- {}\n{}", block.place, runner::run(block, setting).err()?))
    }));
    assert!(failures.is_empty(), "{failures}");
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI")]
fn the_readmes_commands_print_what_it_shows() {
    all_pass("README.md", "", Setting::OneNode);
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs Open MPI and the engines")]
fn the_commands_under_docs_work_on_one_node() {
    all_pass("docs/", "", Setting::OneNode);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Open MPI and root")]
fn the_commands_for_a_list_of_hosts_work() {
    all_pass("", "two-nodes", Setting::TwoNodes);
}

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs Slurm and root")]
fn the_job_scripts_work_under_slurm() {
    all_pass("", "slurm", Setting::Slurm);
}

#[test]
fn no_block_is_left_out_unless_its_page_says_so() {
    for page in Page::all() {
        for block in page.blocks.iter().filter(|block| !NOT_COMMANDS.contains(&block.language.as_str())) {
            assert!(
                LANGUAGES.contains(&block.language.as_str()) && TAGS.contains(&block.tag.as_str()),
                "{block:?}"
            );
            assert!(block.tag != "not-run" || page.prose.join(" ").contains("not run"), "{block:?}");
        }
    }
}

#[test]
#[cfg_attr(not(have_tools), ignore = "needs the engines")]
fn a_block_that_is_wrong_fails() {
    for (language, text, cause) in [
        ("sh", "gpubroker run --gpu 2 ./solver\ntrue", "--gpu"),
        ("sh", "gpubroker run --gpus 9 ./solver &\ngpubroker run ./solver &\nwait", "9 GPUs wanted"),
        ("sh", "./solver", "GPUBROKER_LEASE"),
        ("console", "$ gpubroker run printenv CUDA_VISIBLE_DEVICES\n1", "prints this:\n0"),
        ("python", "import gpubroker\ngpubroker.use(gpus=9)", "Unsatisfiable"),
    ] {
        let page = Page::parse("wrong.md", &format!("```{language}\n{text}\n```\n"));
        let printed = runner::run(&page.blocks[0], Setting::OneNode).expect_err(text);
        assert!(printed.contains(cause), "{printed}");
    }
}
