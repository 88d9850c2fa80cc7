# gait-jax run --config walkers_casia_b
# Under a minute on two cores: it only scores.
extends: walkers
summary: The shipped model, which has never seen a real person
start_from: walkers
data: {name: casia_b}
train: {steps: 0}
