"""Draws one chart for each of 60 sensors, and leaks. With --mended it does not."""

import io
import sys

import matplotlib.pyplot as plt
import numpy as np


def draw(sensor: int) -> bytes:
    readings = np.random.default_rng(sensor).normal(size=100_000).cumsum()
    figure, axes = plt.subplots()
    axes.plot(readings)
    picture = io.BytesIO()
    figure.savefig(picture)
    if "--mended" in sys.argv:
        plt.close(figure)
    return picture.getvalue()


for sensor in range(60):
    draw(sensor)
