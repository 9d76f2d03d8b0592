boards:
  hosts:
    hall: {ansible_host: 192.0.2.10, flowerbed_epsilon_cap: 30, flowerbed_data_dir: /srv/recordings}
    kitchen: {ansible_host: 192.0.2.11}
  vars:
    ansible_user: pi
    ansible_ssh_private_key_file: /srv/key
    flowerbed_threads: 1
