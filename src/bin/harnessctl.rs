fn main() -> std::process::ExitCode {
    harness_ctl::main()
}
