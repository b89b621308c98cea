fn main() -> std::process::ExitCode {
    harness_ctl::main()
}

// With the unwinder linked in, no command or hook call has to load libgcc_s first.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "only an extern block can name a library, and this one declares nothing")]
#[link(name = "gcc_eh", kind = "static")]
unsafe extern "C" {}
