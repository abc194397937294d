//! Switches off the floating-point traps that a numerical program may have switched on.
//!
//! Rust code is compiled on the promise that there are none. It may divide by zero on purpose, in
//! a branch that is not taken, or in the unused lanes of a vector.

#![allow(unsafe_code)]

/// Runs `body` with no floating-point traps. If none is on, this costs one read of a register.
#[inline]
pub fn without_float_traps<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(Option<control::Word>);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            self.0.into_iter().for_each(control::write);
        }
    }

    /// Keeps the compiler from moving arithmetic out from between the two writes.
    #[inline(never)]
    fn run<T>(body: impl FnOnce() -> T) -> T {
        body()
    }

    let found = control::read();
    let masked = control::masked(found);
    let restore = Restore((masked != found).then_some(found));
    if restore.0.is_some() {
        control::write(masked);
    }
    run(body)
}

#[cfg(all(target_arch = "x86_64", not(miri)))]
mod control {
    use std::arch::asm;

    /// MXCSR, in which a set bit masks its trap.
    pub type Word = u32;

    pub fn masked(word: Word) -> Word {
        word | 0x1f80
    }

    #[inline]
    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it stores four bytes in `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is the register's own, or differs from it only by masking traps.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &word, options(nostack)) };
    }
}

#[cfg(all(target_arch = "aarch64", not(miri)))]
mod control {
    use std::arch::asm;

    /// FPCR, in which a set bit enables its trap.
    pub type Word = u64;

    pub fn masked(word: Word) -> Word {
        word & !0x9f00
    }

    #[inline]
    pub fn read() -> Word {
        let word;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is the register's own, or differs from it only by disabling traps.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(any(miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod control {
    pub type Word = ();

    pub fn masked((): Word) {}

    pub fn read() {}

    pub fn write((): Word) {}
}
