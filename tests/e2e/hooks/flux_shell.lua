-- flux_shell.lua PLUGIN NODES TASKS GPUS CMD...: a stand-in for the Flux shell's Lua API.
-- Like Flux, it finishes one task's callbacks before it starts on the next. Lua cannot fork, so
-- the commands that task.exec runs are put before the task's own.
local nodes, tasks, gpus = tonumber(arg[2]), tonumber(arg[3]), arg[4]
local command, handlers = { table.unpack(arg, 5) }, {}

local function job_variables()
  local variables = {}
  for name, value in assert(io.open("/proc/self/environ")):read("a"):gmatch("([^=]+)=([^\0]*)\0") do
    variables[name] = value
  end
  variables.CUDA_VISIBLE_DEVICES = gpus == "" and "-1" or gpus
  variables.FLUX_JOB_ID, variables.FLUX_JOB_NNODES, variables.FLUX_JOB_SIZE = "ƒ42", nodes, nodes * tasks
  return variables
end

local function quote(word) return (" '%s'"):format((tostring(word):gsub("'", [['\'']]))) end

shell = {
  getenv = job_variables,
  info = { size = nodes, jobspec = { tasks = { { command = command } } } },
  rankinfo = { ntasks = tasks, resources = { gpus = gpus ~= "" and gpus or nil } },
  log = function(text) io.stderr:write("log: ", text, "\n") end,
  die = function(text)
    io.stderr:write("fatal: ", text, "\n")
    os.exit(1)
  end,
}
plugin = {
  register = function(definition)
    for _, handler in ipairs(definition.handlers) do handlers[handler.topic] = handler.fn end
  end,
}
dofile(arg[1])

local running = {}
for id = 0, tasks - 1 do
  local variables = job_variables()
  variables.FLUX_TASK_LOCAL_ID, variables.TEST_RANK = id, id
  task = {
    info = { localid = id },
    getenv = function(name) return variables[name] end,
    setenv = function(name, value) variables[name] = value end,
    unsetenv = function(name) variables[name] = nil end,
  }
  handlers["task.init"]()
  local line = ""
  os.execute = function(text) line = line .. "sh -c" .. quote(text) .. "; " end
  handlers["task.exec"]()
  line = line .. "exec env -i"
  for name, value in pairs(variables) do line = line .. quote(name .. "=" .. value) end
  for _, word in ipairs(command) do line = line .. quote(word) end
  table.insert(running, io.popen(line, "w"))
end
for _, process in ipairs(running) do assert(process:close()) end
