"""The workloads, as plain functions for the peers. `models.py` has the same as processes."""

import time

import numpy as np

SMALL_STEPS, SMALL_DT, SMALL_EVERY = 200, 0.1, 10
FIELD_STEPS, FIELD_SIZE, FIELD_EVERY = 400, 256, 20
RUNOFF_DAYS = 1827
RANGES = {
    "small": (0.2, 2.0),
    "field": (0.05, 0.2),
    "heavy": (1 - 1e-6, 1 + 1e-6),
    "runoff": (20, 400),
}


def values(workload: str, members: int) -> np.ndarray:
    """The one swept parameter: beta, the diffusivity, a member's seconds or the soil's capacity."""
    return np.linspace(*RANGES[workload], members)


def small(beta: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    s, i, r = 0.99, 0.01, 0.0
    rows = [(s, i, r)]
    for _ in range(SMALL_STEPS // SMALL_EVERY):
        for _ in range(SMALL_EVERY):
            new, gone = beta * s * i * SMALL_DT, 0.3 * i * SMALL_DT
            s, i, r = s - new, i + (new - gone), r + gone
        rows.append((s, i, r))
    susceptible, infected, recovered = np.array(rows).T
    return susceptible, infected, recovered


def random_field() -> np.ndarray:
    return np.random.default_rng(0).random((FIELD_SIZE, FIELD_SIZE))


def diffuse(u: np.ndarray, diffusivity: float) -> None:
    u[1:-1, 1:-1] += diffusivity * (
        u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    )


def field(diffusivity: float) -> np.ndarray:
    u = random_field()
    snapshots = np.empty((FIELD_STEPS // FIELD_EVERY + 1, *u.shape))
    snapshots[0] = u
    for step in range(1, FIELD_STEPS + 1):
        diffuse(u, diffusivity)
        if step % FIELD_EVERY == 0:
            snapshots[step // FIELD_EVERY] = u
    return snapshots


def lorenz(u: np.ndarray, dt: float) -> np.ndarray:
    """One step of Lorenz-96, by Runge-Kutta."""

    def slope(u: np.ndarray) -> np.ndarray:
        return (np.roll(u, -1, -1) - np.roll(u, 2, -1)) * np.roll(u, 1, -1) - u + 8

    first = slope(u)
    second = slope(u + dt / 2 * first)
    third = slope(u + dt / 2 * second)
    return u + dt / 6 * (first + 2 * second + 2 * third + slope(u + dt * third))


def burn(seconds: float) -> None:
    """Use this much processor time, however long that takes."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(2000))


def heavy(seconds: float) -> float:
    burn(seconds)
    return seconds


def weather() -> dict[str, np.ndarray]:
    """Five years of made-up daily forcing for the rainfall-runoff model, in millimetres."""
    rng, days = np.random.default_rng(0), np.arange(RUNOFF_DAYS)
    rain = rng.exponential(8.0, RUNOFF_DAYS) * (rng.random(RUNOFF_DAYS) < 0.35)
    demand = 1.8 - 1.5 * np.cos(2 * np.pi * days / 365.25)
    return {"rain": rain, "demand": demand, "observed": 0.4 * rain}


def runoff_by_hand(
    capacities: np.ndarray, rain: np.ndarray, demand: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Each member's squared error. Pass this function to `numba.njit`."""
    scores, quick_share = np.empty(len(capacities)), 0.6
    for member, capacity in enumerate(capacities):
        soil = quick = slow = squared_error = 0.0
        for day in range(len(rain)):
            soil += rain[day]
            if soil > capacity:
                excess, soil = soil - capacity, capacity
                quick += quick_share * excess
                slow += (1 - quick_share) * excess
            if soil > 0.5 * capacity:
                soil -= demand[day]
            else:
                soil -= demand[day] * soil / (0.5 * capacity)
            from_quick, from_slow = 0.4 * quick, 0.02 * slow
            quick -= from_quick
            slow -= from_slow
            error = from_quick + from_slow - observed[day]
            squared_error += error * error
        scores[member] = squared_error
    return scores
