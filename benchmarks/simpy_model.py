"""The peer: the two pools of `simulate.py`'s scenario in SimPy, with a timeout on each wait. Argument: seconds."""

import random
import statistics
import sys

import simpy


def main(seconds: float) -> None:
    env = simpy.Environment()
    pools = [simpy.Resource(env, 12) for _ in range(6)]
    pooler = simpy.Resource(env, 50)
    latencies = []

    def request():
        arrived = env.now
        with random.choice(pools).request() as connection:
            if connection not in (yield connection | env.timeout(5)):
                return
            with pooler.request() as server:
                if server not in (yield server | env.timeout(120)):
                    return
                yield env.timeout(random.expovariate(1 / 0.045))
        latencies.append(env.now - arrived)

    def arrivals():
        while True:
            yield env.timeout(random.expovariate(1000))
            env.process(request())

    env.process(arrivals())
    env.run(until=seconds)
    print(len(latencies), statistics.median(latencies))


if __name__ == "__main__":
    main(float(sys.argv[1]))
