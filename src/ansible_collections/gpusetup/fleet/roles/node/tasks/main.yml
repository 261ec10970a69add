- name: Find the wheels on the controller
  ansible.builtin.find:
    paths: "{{ gpusetup_wheels }}"
    patterns: "*.whl"
    get_checksum: true
  delegate_to: localhost
  become: false
  register: gpusetup_found
  failed_when: gpusetup_found.matched == 0

- name: Copy gpusetup's wheels, the plan and its files
  ansible.builtin.copy:
    src: "{{ item.from }}"
    dest: "{{ gpusetup_folder }}/{{ item.to }}"
    mode: "{{ item.mode }}"
    directory_mode: "0755"
  diff: false
  loop:
    - {from: "{{ gpusetup_wheels }}/", to: wheels/, mode: "0644"}
    - {from: "{{ gpusetup_fetched }}/", to: fetched/, mode: "0644"}
    - {from: "{{ gpusetup_plan }}", to: plans/, mode: "0600"}    # a plan may hold a signed link
  loop_control:
    label: "{{ item.to }}"
  register: gpusetup_copied

# The stamp comes last and is named for the wheels, so a failed or outdated install is made again.
- name: Install gpusetup from those wheels
  vars:
    venv: "{{ gpusetup_folder }}/venv"
    stamp: "{{ venv }}/from-{{ gpusetup_found.files | map(attribute='checksum') | sort | join | hash('sha1') }}"
    wheels: "{{ gpusetup_found.files | map(attribute='path') | map('basename') | map('quote') | join(' ') }}"
  ansible.builtin.shell:
    cmd: >-
      cd {{ gpusetup_folder | quote }}/wheels &&
      {{ gpusetup_python | quote }} -m venv --clear {{ venv | quote }} &&
      {{ venv | quote }}/bin/python -m pip install -q --no-index --no-deps --no-cache-dir {{ wheels }} &&
      touch {{ stamp | quote }}
    creates: "{{ stamp }}"
  register: gpusetup_installed

- name: Apply the plan
  gpusetup.fleet.apply:
    executable: "{{ gpusetup_folder }}/venv/bin/gpusetup"
    plan: "{{ gpusetup_folder }}/plans/{{ gpusetup_plan | basename }}"
    from_folder: "{{ gpusetup_folder }}/fetched"
    offline: true
    state: "{{ gpusetup_state }}"
    vars: "{{ gpusetup_vars }}"
    source: "{{ gpusetup_source }}"
  # Check mode copies nothing, so there is nothing to ask until a node has what it would copy.
  when: not (ansible_check_mode and (gpusetup_installed is changed or gpusetup_copied is changed))
  register: gpusetup_result
