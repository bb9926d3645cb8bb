"""A second locustfile. Locust keeps totals and a sliding window; this writes each request, for figures by stage."""

import time

from locust import events

started = 0.0


@events.test_start.add_listener
def on_start(**_):
    global started
    started = time.time()


@events.request.add_listener
def on_request(start_time, response_time, exception, **_):
    print(start_time - started, response_time, int(bool(exception)))
