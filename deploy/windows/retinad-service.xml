<!-- For WinSW, which runs a console program as a Windows service. docs/deployment.md has the steps. -->
<service>
  <id>retinad</id>
  <name>retinad</name>
  <description>Records and restores retinal images.</description>
  <executable>%BASE%\venv\Scripts\python.exe</executable>
  <arguments>-m retinad run --config "%BASE%\config.toml"</arguments>
  <!-- The service can only read its own folder, which is under Program Files. It writes to this one. -->
  <env name="NUMBA_CACHE_DIR" value="%ProgramData%\retinad\cache"/>
  <logpath>%ProgramData%\retinad\logs</logpath>
  <serviceaccount>
    <domain>NT AUTHORITY</domain>
    <user>LocalService</user>
  </serviceaccount>
  <startmode>Automatic</startmode>
  <onfailure action="restart" delay="5 sec"/>
  <!-- WinSW sends Ctrl-C, on which retinad stores the frames in hand and exits. -->
  <stoptimeout>30 sec</stoptimeout>
  <stopparentprocessfirst>true</stopparentprocessfirst>
  <log mode="roll-by-size"/>
</service>
