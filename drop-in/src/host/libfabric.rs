//! Spares messages an acknowledgement on libfabric's TCP provider.
//!
//! For the sake of its own RMA, MPICH has the provider confirm the delivery of every send that is
//! not *injected*, which by default is any over 128 bytes. The receiver sends that confirmation
//! before it hands over the message, so a frame takes about twice as long.

use std::env;

use crate::settings;

/// What the provider's buffers hold anyway, so that it takes no more memory.
const INJECTED_BYTES: &str = "16384";

/// Runs `start`, the first start of the host, with the variables that the user has not set.
pub fn without_acknowledgements<T>(start: impl FnOnce() -> T) -> T {
    // Other providers do RMA in the card, and use it for long messages too.
    let is_tcp = env::var("FI_PROVIDER").is_ok_and(|name| name.eq_ignore_ascii_case("tcp"));
    let has_no_use_for_rma = is_tcp && matches!(settings::wants_host_windows(), Ok(false));
    let is_chosen = |prefix: &str| env::var_os(format!("{prefix}_CH4_OFI_ENABLE_RMA")).is_some();
    let no_rma = (has_no_use_for_rma && !["MPICH", "MPIR_PARAM"].into_iter().any(is_chosen))
        .then_some(("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"));
    let wanted = [("FI_TCP_MAX_INJECT", INJECTED_BYTES)].into_iter().chain(no_rma);
    let added: Vec<_> = wanted.filter(|(name, _)| env::var_os(name).is_none()).collect();
    // SAFETY: no other thread may read the environment now, as the hosts change it too.
    added.iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
    let started = start();
    // SAFETY: as above. Removal only moves pointers that stay valid, should the host's new threads
    // be reading them.
    added.iter().for_each(|(name, _)| unsafe { env::remove_var(name) });
    started
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_sees_the_variable_and_the_user_can_override_it() {
        let read = || env::var("FI_TCP_MAX_INJECT").ok();
        let before = read();
        let seen = without_acknowledgements(read);
        assert_eq!(seen.as_deref(), before.as_deref().or(Some(INJECTED_BYTES)));
        assert_eq!(read(), before);
        // To the inner call, the variable is the user's.
        let after_inner_call = without_acknowledgements(|| {
            without_acknowledgements(|| ());
            read()
        });
        assert_eq!(after_inner_call, seen);
    }
}
