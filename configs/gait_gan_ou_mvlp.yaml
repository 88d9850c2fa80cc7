# gait-jax run --config gait_gan_ou_mvlp
# For a GPU: about 90 GFLOPs per step.
extends: gait_gan_casia_b
summary: The gait GAN with the paper's losses, on OU-MVLP
published:
  This paper: {rank1/nm: 65.9}
data: {name: ou_mvlp}
train: {steps: 200000, people: 8, checkpoint_every: 5000, log_every: 200}
evaluation: {probe_views: [], baseline: false}
method:
  generator_optimizer: {drops: [0.75, 0.8, 0.85, 0.9, 0.95]}
  critic_optimizer: {drops: [0.75, 0.8, 0.85, 0.9, 0.95]}
