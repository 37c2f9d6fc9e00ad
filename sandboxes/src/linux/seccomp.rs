//! System calls that would reach past the namespaces or the limits. They fail as if the kernel
//! lacked them, which programs are prepared for.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const DENIED: [libc::c_long; 13] = [
    // A filter cannot read its flags. Programs fall back on `clone`.
    libc::SYS_clone3,
    // Key rings and the kernel's log are the host's.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_syslog,
    // These hold memory that the watchdog cannot count.
    libc::SYS_memfd_create,
    libc::SYS_shmget,
    libc::SYS_msgget,
    // The usual ways into the kernel; io_uring also makes sockets behind this filter's back.
    libc::SYS_bpf,
    libc::SYS_io_uring_setup,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
];

/// Others, vsock above all, are not confined by a network namespace.
const SOCKET_FAMILIES: [libc::c_int; 4] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// On x86-64 each call has a second number, with this bit set.
const X32_BIT: libc::c_long = 0x4000_0000;

pub fn apply() -> Result<(), seccompiler::Error> {
    let first_argument =
        |test, value| SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value);
    let other_family =
        SOCKET_FAMILIES.map(|family| first_argument(SeccompCmpOp::Ne, family as u64));
    let mut rules: BTreeMap<_, _> = DENIED.into_iter().map(|call| (call, Vec::new())).collect();
    rules.insert(
        libc::SYS_socket,
        vec![SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?],
    );
    // With a user namespace of its own a command could mount, and so write, without limit.
    let new_user = libc::CLONE_NEWUSER as u64;
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        let asks_for_one = first_argument(SeccompCmpOp::MaskedEq(new_user), new_user)?;
        rules.insert(call, vec![SeccompRule::new(vec![asks_for_one])?]);
    }
    // Lowering init's resource limits would let a command turn its own failure into fixbay's.
    rules.insert(
        libc::SYS_prlimit64,
        vec![SeccompRule::new(vec![first_argument(SeccompCmpOp::Eq, 1)?])?],
    );
    if cfg!(target_arch = "x86_64") {
        rules.extend(rules.clone().into_iter().map(|(call, rule)| (call | X32_BIT, rule)));
    }
    let denial = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        denial,
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
