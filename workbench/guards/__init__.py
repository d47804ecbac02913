"""Guards: a plan is valid while its guards hold.

A trace bakes in whatever the function reads besides its arguments: globals, closure variables,
attributes, and the numbers in captured arrays. A guard remembers one such piece of state, and
tells whether it is still the same. `jit` checks its guards before each call, and traces again
when one fails.

Making and checking guards:

- `bytecode` reads which variables and attributes a function uses, and how.
- `captures` follows those to all the state that the function can reach, and guards each piece.
  `introspection` reads objects for it, and `wrappers` marks our own objects that hold functions.
- `callbacks` leaves out what only the function of a `wb.callback` reaches: that runs each time.
  `direct_reads` refuses one that changes what the traced code reads.
- `reads` adds the arrays that the library reads on the function's behalf.
- `packages` adds the variables of installed packages, for a `jit` inside another transform.
- `kinds` has the kinds of guard, and `guard_set` checks many of them quickly.

An array that keeps changing would fail its guard on each call, so it is *lifted*: it becomes an
input of the plan.

- `survey` lists the objects through which a function reaches its arrays, and `parts` opens those.
- `lifting` chooses the arrays, from what has changed between traces.
- `twins` copies the function with tracers in their places, and finds the arrays for each call.

Other transforms also call a function at another time, or less often, than its author expects.
They use the same guards to keep that from changing the result:

- `effects` detects a function that draws random numbers, or changes state that it reads.
- `aliases` detects a write into an argument that the function also reaches by another name.
- `pinning` copies a function with its variables as they are now, in order to call it later.
"""
