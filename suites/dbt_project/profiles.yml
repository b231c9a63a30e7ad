reprise:
  target: local
  outputs:
    local:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('REPRISE_POSTGRES_PORT') | as_number }}"
      user: reprise
      password: dummy
      dbname: reprise
      schema: public
      threads: 4
