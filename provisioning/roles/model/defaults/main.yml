---
model_plans: {}
