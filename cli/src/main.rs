//! The `zeroshot` binary. Its code is in the library, so that it can have unit tests.

fn main() -> std::process::ExitCode {
    zeroshot_cli::main()
}
