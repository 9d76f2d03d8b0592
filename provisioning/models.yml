---
- name: Show the boards' models
  hosts: boards
  gather_facts: false
  become_method: ansible.legacy.flowerbed_sudo
  become: true
  tasks:
    - name: Look at the board's model
      flowerbed_model:
        board: "{{ inventory_hostname }}"
        step: show
