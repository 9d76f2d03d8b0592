---
- name: Deploy, roll back or remove the boards' model
  hosts: boards
  gather_facts: false
  become_method: ansible.legacy.flowerbed_sudo
  become: true
  roles:
    - model
