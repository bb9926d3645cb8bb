"""How a pool decides. One state machine, with no clock, socket, lock or random source of its own.

A driver (the simulator, the proxy, the in-process pool) tells a `Pool` what happened and when, in whole microseconds.
It then takes the resulting effects from the `Outbox`, and performs them:

    Open   connect, then call `opened` or `refused`
    Clean  reset or test the connection, then call `cleaned` or `discard`
    Close  close it, then call `closed`; until then it counts against every limit
    Grant  give the connection to the waiter, who ends with `release`, `reset` or `discard`
    Fail   tell the waiter that it gets none
    Notice tell the waiter that it is still queued
    Wake   call `tick` at `pool.wake_us`; extra ticks are harmless

Effects may take any time, and a driver may call the pool between them. The pool never calls the driver.
Compiled drivers import from the modules themselves, which lets mypyc call them directly.
"""
