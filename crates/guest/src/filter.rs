//! The system call filter of every sandbox.

/// The filter as classic BPF.
pub fn compile() -> Result<Vec<u8>, seccompiler::BackendError> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    /// x86-64 has a second number for each call.
    const X32: i64 = 0x4000_0000;

    // A network namespace does not cover vsock, which reaches the machine's hypervisor.
    let family = libc::AF_VSOCK as u64;
    let vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family)?;
    let denied = [
        (libc::SYS_socket, vec![SeccompRule::new(vec![vsock])?]),
        // Would open such a socket without the call above.
        (libc::SYS_io_uring_setup, vec![]),
        // The user's session keyring is inherited, with any tickets in it.
        (libc::SYS_add_key, vec![]),
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_request_key, vec![]),
        // The host's kernel log, and interfaces that serve exploits more than builds.
        (libc::SYS_syslog, vec![]),
        (libc::SYS_bpf, vec![]),
        (libc::SYS_perf_event_open, vec![]),
        (libc::SYS_userfaultfd, vec![]),
    ];
    let rules = denied
        .into_iter()
        .flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
    let program: BpfProgram = SeccompFilter::new(
        rules.collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()?;
    let mut bytes = Vec::new();
    for step in program {
        bytes.extend(step.code.to_ne_bytes());
        bytes.extend([step.jt, step.jf]);
        bytes.extend(step.k.to_ne_bytes());
    }
    Ok(bytes)
}
