//! Matches `command` rules against a program's base name and its arguments.
//!
//! One exec has several spellings: with the name of the file that the kernel resolved, with `argv[0]`, and, where that
//! is an interpreter, from its script on. A rule is hit if it names one of them and makes an exception of none.

use crate::automaton::{Answer, DEAD, GlobSet};
use crate::bounded::{at, repeat};
use crate::header;
use crate::matcher::{MatchContext, Matcher};

/// The most spellings of one exec. `busybox sh SCRIPT` has four.
const MAX_SPELLINGS: u32 = 4;

/// The `command` rules that the context's program and arguments hit.
#[inline(never)]
pub fn rules(matcher: &Matcher<'_>) -> u64 {
    let Matcher { policy, context, .. } = *matcher;
    let (spelling, program) = (&context.spelling, u32::from(header!(context, text).get()));
    let arguments = program + u32::from(header!(context, program).get());
    let end = arguments + u32::from(header!(context, arguments).get());
    // Arguments that were cut short lack their last zero.
    let is_ended = end != arguments && context.data.at(end.wrapping_sub(1)).get() == 0;
    spelling.end.set(end.wrapping_sub(is_ended.into()));
    context.rules.set(0);
    context.excepted.set(0);
    repeat(MAX_SPELLINGS, move |number| {
        let has_another = next_spelling(matcher, number);
        if has_another {
            let named = run(matcher, &policy.command_lines);
            context.rules.update(|rules| rules | named);
            let excepted = run(matcher, &policy.allowed_command_lines);
            context.excepted.update(|rules| rules | excepted);
        }
        has_another
    });
    let let_off = matcher.run(&policy.programs, program, arguments);
    context.rules.get() & !context.excepted.get() & !let_off
}

/// Moves on to the spelling with this number, if there is one.
#[inline(never)]
fn next_spelling(matcher: &Matcher<'_>, number: u32) -> bool {
    let Matcher { policy, context, .. } = *matcher;
    let (spelling, program) = (&context.spelling, u32::from(header!(context, text).get()));
    let arguments = program + u32::from(header!(context, program).get());
    if number == 0 {
        take_word(context, arguments, spelling.end.get());
        spelling.rest.set(spelling.name_end.get());
        take_word(context, program, arguments);
        return true;
    }
    if number == 1 {
        take_word(context, arguments, spelling.end.get());
        return true;
    }
    if matcher.run(&policy.interpreters, spelling.name.get(), spelling.name_end.get()) == 0 {
        return false;
    }
    skip_options(context);
    if spelling.rest.get() >= spelling.end.get() {
        return false;
    }
    take_word(context, spelling.rest.get().wrapping_add(1), spelling.end.get());
    spelling.rest.set(spelling.name_end.get());
    true
}

/// Takes as the name what follows the last slash in the word at `start`, which ends at a zero or at `end`.
#[inline(never)]
fn take_word(context: &MatchContext, start: u32, end: u32) {
    let spelling = &context.spelling;
    spelling.name.set(start);
    spelling.name_end.set(start);
    repeat(end.wrapping_sub(start), move |_| {
        let position = spelling.name_end.get();
        let byte = context.data.at(position).get();
        if byte == b'/' {
            spelling.name.set(position.wrapping_add(1));
        }
        if byte != 0 {
            spelling.name_end.set(position.wrapping_add(1));
        }
        byte != 0
    });
}

/// Moves `rest` past an interpreter's options, or to the end if one is `-c`: what follows that is code, not a script.
#[inline(never)]
fn skip_options(context: &MatchContext) {
    let spelling = &context.spelling;
    repeat(spelling.end.get().wrapping_sub(spelling.rest.get()), move |_| {
        let position = spelling.rest.get();
        let byte = |ahead: u32| context.data.at(position.wrapping_add(ahead)).get();
        if byte(0) == 0 {
            if byte(1) != b'-' {
                return false;
            }
            context.state.set((byte(2) != b'-').into());
        }
        let is_code = byte(0) == b'c' && context.state.get() != 0;
        spelling.rest.set(if is_code { spelling.end.get() } else { position.wrapping_add(1) });
        !is_code
    });
}

/// The groups of `globs` that match the spelling, with a space between its words.
#[inline(never)]
fn run(matcher: &Matcher<'_>, globs: &GlobSet) -> u64 {
    let Matcher { arena, context, .. } = *matcher;
    let spelling = &context.spelling;
    context.matches.set(0);
    repeat(globs.count, move |number| {
        let automaton = at(&globs.automata, number);
        context.state.set(automaton.start);
        context.position.set(spelling.name.get());
        repeat(u16::MAX.into(), move |_| {
            if context.position.get() == spelling.name_end.get() {
                context.position.set(spelling.rest.get());
            }
            let position = context.position.get();
            if position >= spelling.end.get() {
                return false;
            }
            let byte = context.data.at(position).get();
            let byte = if byte == 0 { b' ' } else { byte };
            context.state.update(|state| automaton.step(arena, state, byte));
            context.position.set(position.wrapping_add(1));
            context.state.get() != DEAD
        });
        let groups = automaton.groups(arena, context.state.get(), Answer::Matches);
        context.matches.update(|so_far| so_far | groups);
        true
    });
    context.matches.get()
}
