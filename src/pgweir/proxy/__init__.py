"""A PostgreSQL connection pooler that takes PgBouncer's configuration and keeps to the server's limit.

`engine` is what runs for every query: sockets, message headers, and calls to the pool state machine in `core`.
What happens once per connection or more rarely (logins, the console, timeouts, the budget) is asyncio code here.
"""
