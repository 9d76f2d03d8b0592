---
argument_specs:
  main:
    short_description: Change a board's model. It switches only to one that has answered there.
    options:
      model_action:
        description: What to do.
        type: str
        choices: [deploy, rollback, remove]
        required: true
      model_plans:
        description: By board, what `flowerbed fleet deploy` has prepared for it on the laptop.
        type: dict
        default: {}
