def peak_error(simulated, observed):
    return abs(simulated.max() - observed.max())
