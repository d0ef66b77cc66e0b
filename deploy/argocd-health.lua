-- Argo CD's health check for a Skyhook or a NodeWright. Argo CD sets `obj`.
local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled = conditions.Ready, conditions.Stalled

if ready == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "the operator has not yet seen this spec" }
end
if ready.status == "True" then
  return { status = "Healthy", message = ready.message }
end
if stalled ~= nil then
  return { status = "Degraded", message = stalled.message }
end

local wait = (status.waits or {})[1]
local message = ready.message
if wait ~= nil then
  message = message .. "; " .. wait.reason .. ": " .. wait.message
end
if status.status == "erroring" or ready.reason == "LedgerUnusable" or ready.reason == "ServedByNodeWright" then
  return { status = "Degraded", message = message }
end
if status.status == "paused" or status.status == "disabled" or status.awaitingApproval ~= nil then
  return { status = "Suspended", message = message }
end
return { status = "Progressing", message = message }
