fn main() -> std::process::ExitCode {
    harness_daemon::main()
}
