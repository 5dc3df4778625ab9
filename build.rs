//! Links the shim statically where that is possible, and tells the tests what they have.

#[path = "tests/support/needs.rs"]
mod needs;
#[path = "launcher-shim/static_link.rs"]
mod static_link;

fn main() -> std::io::Result<()> {
    needs::declare();
    static_link::request()
}
