# How much does a cap on daily contacts slow an epidemic on a graph with hubs?
model: network_sir
clock: {start: 0, stop: 60, step: 1}
parameters:
  contacts: {graph: contacts.txt, directed: false}
  recovery: 0.25
  initial_infected: 5
sweep:
  transmission: [0.05, 0.1]
  max_contacts: [0, 3, 6]           # 0: no cap
replicates: 10
outputs:
  - {variables: [susceptible, infected, recovered], every: 1}
  - {variables: [health], at: end}
store: results/network_sir.zarr
