# gait-jax run --config deepgaitv2_ccpg
# For a GPU. It has never been trained, nor run on the real files.
extends: deepgaitv2_casia_b
summary: DeepGaitV2, with OpenGait's recipe for CCPG
data: {name: ccpg}
