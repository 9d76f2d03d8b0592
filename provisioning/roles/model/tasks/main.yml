---
- name: Send the model
  flowerbed_send:
    files: "{{ model_plans[inventory_hostname].archives | map(attribute='file') | list }}"
  when: model_action == "deploy"

- name: Change the model
  flowerbed_model:
    board: "{{ inventory_hostname }}"
    step: "{{ model_action }}"
    plan: "{{ model_plans[inventory_hostname] | default({}) }}"
    command: "{{ lookup('ansible.builtin.file', 'flowerbed-predict') }}"
