"""REINFORCE for EUA policies: a generic rollout for any module, and fused rollouts as overrides."""
