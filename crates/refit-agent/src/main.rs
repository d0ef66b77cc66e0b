//! The agent alone, which is small enough for every node to pull.

fn main() -> std::process::ExitCode {
    refit_agent::main()
}
