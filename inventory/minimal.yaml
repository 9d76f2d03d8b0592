# An ordinary Ansible inventory. List your boards under `hosts`, then run
# `flowerbed fleet provision`. docs/reference/fleet.md describes every variable.
boards:
  hosts:
    board-1:
      ansible_host: board-1.local # or its IP address
    board-2:
      ansible_host: board-2.local
      # flowerbed_data_dir: /home/pi/recordings # use its own recordings, which never leave it
      # flowerbed_epsilon_cap: 10 # the most that all runs together may spend on its data
  vars:
    ansible_user: pi
    # Without an SSH key add -k to commands, and -K where sudo asks for a password. Or put
    # ansible_password and ansible_become_password in group_vars/boards/secrets.yaml.
