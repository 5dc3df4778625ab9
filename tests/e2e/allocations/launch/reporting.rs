//! What `status`, `history` and `cancel` say of a job from `launch`.

use super::*;

#[test]
#[cfg_attr(not(all(have_tools, have_root)), ignore = "needs launchers and root")]
fn a_job_has_one_id_and_its_wait_in_the_allocations_queue_shows() {
    let cluster = Cluster::without_brokers(2);
    let lines = "gpubroker launch -n 8 --name first sh -c 'touch rank-$(hostname)-$CUDA_VISIBLE_DEVICES; exec sleep 600' &> /dev/null &\n\
                 until [ $(ls | grep -c ^rank-) = 8 ]; do sleep 0.05; done\n\
                 gpubroker launch -n 8 --name second true 2> notice &\n\
                 until grep -qs waiting: notice; do sleep 0.05; done\n\
                 until gpubroker status > status; grep -q 'queue has' status; do sleep 0.05; done\n\
                 gpubroker cancel --name first > cancelled\n\
                 wait $!\n\
                 until gpubroker status | grep -q ' 0 leases'; do sleep 0.05; done\n\
                 gpubroker history > history; gpubroker history -n 1 > newest";
    cluster.script("job", lines).finish().ok();
    let read = |file| std::fs::read_to_string(cluster.path(file)).unwrap();
    let (status, history, notice) = (read("status"), read("history"), read("notice"));
    assert!(status.contains("has 1 waiting; see `gpubroker status --all-nodes`"), "{status}");
    let rows = Vec::from_iter(history.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace())));
    let [first, second] = &rows[..] else { panic!("{history}") };
    let (id, ranks, waited) = (2, 5, 6);
    assert_eq!(read("cancelled"), format!("ending {}\n", first[id]));
    assert!(notice.contains(&format!("(id {})", second[id])), "{notice}{history}");
    // The notice comes after a second of waiting.
    assert!(second[ranks] == "4" && second[waited] != "0s", "{history}");
    assert!(read("newest").contains("second") && !read("newest").contains("first"));
    cluster.is_left_clean();
}
