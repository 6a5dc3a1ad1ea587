//! The system call filter of every sandbox.

/// Compiles the filter to classic BPF.
pub fn compile() -> Result<Vec<u8>, seccompiler::BackendError> {
    compile_with(&[])
}

/// Like [`compile`], for a filter that refuses these calls too.
pub fn compile_with(also_denied: &[i64]) -> Result<Vec<u8>, seccompiler::BackendError> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    /// On x86-64 each call has a second number, for the x32 ABI, which has this bit set.
    const X32: i64 = 0x4000_0000;

    // A network namespace does not cover vsock, which reaches the machine's hypervisor.
    let family = libc::AF_VSOCK as u64;
    let vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family)?;
    let denied = [
        (libc::SYS_socket, vec![SeccompRule::new(vec![vsock])?]),
        // io_uring could open such a socket without the call above.
        (libc::SYS_io_uring_setup, vec![]),
        // The user's session keyring is inherited, with any tickets in it.
        (libc::SYS_add_key, vec![]),
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_request_key, vec![]),
        // These are the host's kernel log, and interfaces that exploits need more often than builds
        // do.
        (libc::SYS_syslog, vec![]),
        (libc::SYS_bpf, vec![]),
        (libc::SYS_perf_event_open, vec![]),
        (libc::SYS_userfaultfd, vec![]),
    ];
    let rules = denied
        .into_iter()
        .chain(also_denied.iter().map(|&call| (call, vec![])))
        .flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
    let program: BpfProgram = SeccompFilter::new(
        rules.collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()?;
    let mut bytes = Vec::new();
    for instruction in program {
        bytes.extend(instruction.code.to_ne_bytes());
        bytes.extend([instruction.jt, instruction.jf]);
        bytes.extend(instruction.k.to_ne_bytes());
    }
    Ok(bytes)
}
