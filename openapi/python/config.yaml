project_name_override: mhrisk-client
package_name_override: mhrisk_client
# Statuses stay plain strings, which compare equal to what `mhrisk features` writes.
literal_enums: true
