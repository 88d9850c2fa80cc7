# gait-jax run --config raw_gei_casia_b
# Under a minute on two cores, preparation included.
summary: Nearest neighbour on raw GEIs, with no training
data: {name: casia_b}
train: {steps: 0}
method: {name: raw_gei}
