"""Leak tracking for Python's pools, and two pools of our own.

This file imports nothing, because every pytest run loads the plugin through it.

    pool, watching      the front doors: `Pool`, `AsyncPool` and `watch`
    adapters            wrap the pools of SQLAlchemy, psycopg and asyncpg
    tracker             judges the holds in a ledger, and logs its reports
    engine/ledger       who holds a connection and who waits for one, written on every acquire
    engine/lender       drives `core`; `threads` and `tasks` add the two ways of waiting
    jobs, drivers       open, check, roll back and close each driver's connections
"""
