select entity_id, status from {{ source('store', 'orders') }} for business_time as of '2024-03-15 10:30'
